"""The user's formula with one change, for a check to offer. The rest stays as it was typed."""

from collections.abc import Iterator, Sequence

from hiermodels.data.formula import syntax
from hiermodels.data.formula.functions import Variable
from hiermodels.data.formula.series import US
from hiermodels.data.formula.syntax import Node, quote
from hiermodels.data.formula.terms import expand
from hiermodels.data.query import SCALES


def with_terms(formula: str, terms: Sequence[str]) -> str:
    """Before the first group term."""
    start = formula.rindex("(", 0, min(group.node.start for group in expand(formula).groups))
    return f"{formula[:start]}{' + '.join(terms)} + {formula[start:]}"


def _with_last(formula: str, term: str) -> str:
    end = syntax.parse(formula)[0][1].end
    return f"{formula[:end]} + {term}{formula[end:].rstrip()}"


def with_intercepts(formula: str, group: Sequence[str]) -> str:
    return _with_last(formula, f"(1 | {':'.join(map(quote, group))})")


def with_series(formula: str, kind: str, time: str, subject: Sequence[str]) -> str:
    """In place of any such term. Since us() covers all of a subject's own effects, it replaces their terms too."""
    parsed, term = expand(formula), f"{kind}({quote(time)} | {':'.join(map(quote, subject))})"
    spans = [(parsed.series.node.start, parsed.series.node.end)] if parsed.series else []
    for own in parsed.groups if kind == US and not parsed.is_ungrouped else ():
        if set(own.columns) == set(subject):
            span = formula.rindex("(", 0, own.node.start), formula.index(")", own.node.end) + 1
            outer = [other for other in parsed.groups if other.node is own.node and other is not own]
            spans.append(span)
            term = "".join(f"({own.node.parts[0].text} | {':'.join(map(quote, x.columns))}) + " for x in outer) + term
    if not spans:
        return _with_last(formula, term)
    for start, end in sorted(spans)[:0:-1]:
        formula = formula[:start].rstrip().removesuffix("+").rstrip() + formula[end:]
    return formula[: min(spans)[0]] + term + formula[min(spans)[1] :]


def with_further(formula: str, predicted: str, terms: Sequence[str]) -> str:
    """In the formula of a further predictor, which is added if there is none."""
    for left, right in syntax.parse(formula)[1:]:
        if left.value == predicted:
            return f"{formula[: right.end]} + {' + '.join(terms)}{formula[right.end :]}"
    return f"{formula.rstrip().rstrip(';')}; {predicted} ~ {' + '.join(terms)}"


def with_scale_named(formula: str, scale: str) -> str:
    """For a family that has another name for its scale."""
    for left, _ in syntax.parse(formula)[1:]:
        if left.value in SCALES:
            return formula[: left.start] + scale + formula[left.end :]
    return formula


def with_outcome(formula: str, outcome: str) -> str:
    node = expand(formula).outcome.node
    return formula[: node.start] + outcome + formula[node.end :]


def with_slope(formula: str, group: Sequence[str], term: str) -> str:
    groups = expand(formula).groups
    bar = next(own.node for own in groups if set(own.columns) == set(group))
    # In a/b, the slope is wanted for only one of the two factors.
    if sum(own.node is bar for own in groups) > 1:
        return _with_last(formula, f"(0 + {term} | {':'.join(map(quote, group))})")
    end = bar.parts[0].end
    return f"{formula[:end]} + {term}{formula[end:]}"


def _uses(node: Node, variable: Variable) -> Iterator[Node]:
    if node.key == variable.key:
        yield node
    elif node.kind not in ("bar", "call"):
        for part in node.parts:
            yield from _uses(part, variable)


def with_curve(formula: str, variable: Variable, curve: str) -> str:
    """In place of the variable, in every fixed term."""
    for node in reversed(list(_uses(syntax.parse(formula)[0][1], variable))):
        formula = formula[: node.start] + curve + formula[node.end :]
    return formula


def from_first_grammar(formula: str) -> str:
    """The same model, from a fit that was saved when parentheses did not confine a removal: x + (z - x) was z."""

    def removals(node: Node) -> Iterator[Node]:
        """The parentheses round added sums that remove a term."""
        inner = node.unwrapped()
        for sign, part in zip(("+", *inner.operators), inner.parts, strict=True) if inner.kind == "sum" else ():
            if sign == "+" and part.unwrapped().kind == "sum":
                own = [*removals(part)]
                yield from [part, *own] if own or "-" in part.unwrapped().operators else []

    blanked = list(formula)
    for node in removals(syntax.parse(formula)[0][1]):
        inner = node.unwrapped()
        for position in (*range(node.start, inner.start), *range(inner.end, node.end)):
            blanked[position] = ""
    return "".join(blanked)
