"""A formula's tree expanded into terms, by the algebra of Wilkinson and Rogers (1973) as R and lme4 apply it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from hiermodels.data.formula import group_means, limits, series, syntax
from hiermodels.data.formula.functions import Variable, variable
from hiermodels.data.formula.series import SeriesTerm
from hiermodels.data.formula.syntax import Node, quote
from hiermodels.data.query import SCALES, ZERO
from hiermodels.errors import DataError

# The variables that are multiplied. The intercept has none.
type Term = tuple[Variable, ...]
type _Terms = list[frozenset[Variable]]

_ADDITIONS = {
    "trials": "Give family='binomial' and the column as trials=.",
    "se": "Give the column as se=.",
    "rate": "Give the column as exposure=.",
    "weights": "Give the column as weights=.",
    "cens": "Write Surv(time, event), or give a column of the words left, right and none as censored=.",
}
_PAIRS = {
    "cbind": "Expected cbind(successes, failures).",
    "Surv": "Expected Surv(time, event). For censoring on the left, use censored=. Intervals are not supported.",
}
# What brms and glmmTMB call them.
_OTHER_NAMES = dict.fromkeys(("zi", "hu", "ziformula"), ZERO) | dict.fromkeys(("phi", "shape", "disp"), "dispersion")


class GroupTerm(NamedTuple):
    """Terms that vary over the combinations of ``columns``."""

    terms: tuple[Term, ...]
    columns: tuple[str, ...]
    correlated: bool
    node: Node


@dataclass(frozen=True, eq=False)
class Formula:
    """Terms are in R's order: by degree, and then as written.

    Attributes:
        outcome, failures: The left side is the outcome alone, or cbind() of the two.
        is_factor: Whether the outcome was written as factor(y).
        means: Each group_mean(), by the name of the column that stands for it.
        event: Under Surv(time, event), what is 1 for an event and 0 for a time that is censored on the right.
        further: The formulas after the semicolons, by what they predict. That of a scale comes first.
        series: Any ar1() or us(). If there is no group term beside it, ``groups`` has one that stands for its subjects.
    """

    outcome: Variable
    failures: Variable | None
    is_factor: bool
    means: dict[str, group_means.GroupMean]
    fixed: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    groups: tuple[GroupTerm, ...]
    event: Variable | None = None
    further: dict[str, "Formula"] = field(default_factory=dict)
    series: SeriesTerm | None = None

    @property
    def is_ungrouped(self) -> bool:
        return self.series is not None and self.groups[0].node is self.series.node

    @property
    def predictors(self) -> list[Variable]:
        terms = [*self.fixed, *(term for group in self.groups for term in group.terms), self.offsets]
        terms += [tuple(own.predictors) for own in self.further.values()]
        return list(dict.fromkeys(own for term in terms for own in term))

    @property
    def variables_read(self) -> list[Variable]:
        """The predictors, and what any group_mean() averages."""
        return list(dict.fromkeys([*self.predictors, *(mean.of for mean in self.means.values())]))

    @property
    def outcome_columns(self) -> list[str]:
        variables = filter(None, (self.outcome, self.failures, self.event))
        return list(dict.fromkeys(name for own in variables for name in own.columns))

    @property
    def grouping_columns(self) -> list[str]:
        groups = [group for own in (self, *self.further.values()) for group in own.groups]
        subjects = self.series.columns if self.series else ()
        return list(dict.fromkeys([*(name for group in groups for name in group.columns), *subjects]))

    @property
    def factors(self) -> list[list[GroupTerm]]:
        """The group terms of each factor. a:b and b:a are one factor."""
        found: dict[frozenset[str], list[GroupTerm]] = {}
        for group in self.groups:
            found.setdefault(frozenset(group.columns), []).append(group)
        return list(found.values())


def columns_used(formula: str) -> list[str]:
    """Every column that a formula names, the outcome first."""
    parsed = expand(formula)
    names = [name for own in parsed.variables_read for name in own.columns if name not in parsed.means]
    names += [parsed.series.time] if parsed.series else []
    return list(dict.fromkeys(parsed.outcome_columns + names + parsed.grouping_columns))


def expand(text: str) -> Formula:
    if not isinstance(text, str):
        raise DataError(f"The formula must be text, such as {syntax.EXAMPLE!r}, not {type(text).__name__}.")
    return _expand(text)


@lru_cache(maxsize=32)
def _expand(text: str) -> Formula:
    (left, right), *others = syntax.parse(text)
    means: dict[str, group_means.GroupMean] = {}
    left, algebra = left.unwrapped(), _Algebra()
    pair = left.value if left.kind == "call" and left.value in _PAIRS else None
    if pair and (len(left.parts) != 2 or any(part.kind == "keyword" for part in left.parts)):
        raise left.error(_PAIRS[pair])
    outcomes = [_outcome(part.unwrapped()) for part in (left.parts if pair else [left])]
    is_factor = outcomes[0].function == "category"
    outcome = variable(outcomes[0].argument) if is_factor else outcomes[0]
    residuals = [node for sign, node in _summands(right) if sign == "+" and series.is_series(node)]
    for node in residuals[1:]:
        raise node.error("A model has one term for its residuals. Keep one ar1() or us().")
    term = series.parse(residuals[0]) if residuals else None
    fixed, offsets, groups = _side(right, means, algebra, term)
    groups = groups or ((GroupTerm(((),), term.columns, True, term.node),) if term else ())
    formula = Formula(outcome, outcomes[1] if pair == "cbind" else None, is_factor, means, fixed, offsets, groups)
    further = _further(formula, others, algebra)
    formula = replace(formula, event=outcomes[1] if pair == "Surv" else None, further=further, series=term)
    if not groups:
        raise DataError(
            "The formula has no group term. Add one, such as + (1 | school), for the column that groups the rows. "
            "If each row is a study with a known error, use hm.normal_normal(covariates=). For a regression with no "
            "groups, use statsmodels or Bambi."
        )
    if len(formula.factors) > limits.FACTORS:
        raise right.error(f"There are {len(formula.factors)} grouping factors, past the limit of {limits.FACTORS}.")
    for mean in means.values():
        if not any(set(mean.group) == set(group.columns) for group in groups):
            raise mean.node.error(f"Its groups must be those of a group term, such as (1 | {':'.join(mean.group)}).")
    if outcome in formula.variables_read:
        raise left.error(f"{outcome.name!r} is the outcome, so it cannot also be a predictor.")
    return formula


def _side(
    right: Node, means: dict[str, group_means.GroupMean], algebra: "_Algebra", residuals: SeriesTerm | None = None
) -> tuple[tuple[Term, ...], tuple[Variable, ...], tuple[GroupTerm, ...]]:
    """The fixed terms, the offsets and the group terms."""
    if right.kind == "bar":
        raise right.error(f"A group term needs its own parentheses, as in {syntax.EXAMPLE!r}.")
    plain, offsets, bars = [], [], []
    for sign, node in _summands(group_means.extracted(right, means)):
        is_offset = node.kind == "call" and node.value == "offset"
        if sign == "+" and is_offset:
            offsets.append(variable(node))
        elif sign == "+" and node.kind == "bar":
            bars.append(node)
        elif not (residuals and node.start == residuals.node.start and series.is_series(node)):
            plain.append((sign, node))
    fixed = algebra.model(plain)
    return fixed, tuple(dict.fromkeys(offsets)), tuple(group for bar in bars for group in _group_terms(bar, algebra))


def _further(main: Formula, sides: Iterable[tuple[Node, Node]], algebra: "_Algebra") -> dict[str, Formula]:
    found: dict[str, Formula] = {}
    for left, right in sides:
        name = left.value if left.kind == "name" else ""
        if name not in (ZERO, *SCALES):
            advice = f" For {name}, write {_OTHER_NAMES[name]}." if name in _OTHER_NAMES else ""
            raise left.error(f"After ';' comes zero, sigma or dispersion. A model has one outcome.{advice}")
        if name in found:
            raise left.error(f"There is already a formula for {name}.")
        found[name] = own = Formula(main.outcome, None, False, main.means, *_side(right, main.means, algebra))
        if own.offsets:
            raise own.offsets[0].node.error(f"The formula for {name} takes no offset. Give it as a term.")
        if () not in own.fixed and (name != ZERO or not own.fixed):
            raise right.error(f"The formula for {name} needs its intercept. Leave out the 0 or the -1.")
    # "sigma ~ 1" is the model that has no such formula.
    kept = [
        name
        for name in (*SCALES, ZERO)
        if name in found and (name == ZERO or found[name].fixed[1:] or found[name].groups)
    ]
    return {name: found[name] for name in kept}


def _outcome(node: Node) -> Variable:
    if node.kind == "bar":
        advice = _ADDITIONS.get(node.parts[1].value, "Use the options trials=, exposure=, se= or variance=.")
        raise node.parts[1].error(f"Only the outcome goes before '~'. {advice}")
    if node.kind == "text":
        raise node.error(f"Quotes mark text. For a column, write {quote(node.value)}.")
    outcome = variable(node)
    if outcome.function not in ("column", "number", "category"):
        raise node.error(f"The outcome is one number a row, so it cannot be {node.value}().")
    return outcome


def _summands(node: Node) -> Iterator[tuple[str, Node]]:
    node = node.unwrapped()
    signed = zip(("+", *node.operators), node.parts, strict=True) if node.kind == "sum" else [("+", node)]
    for sign, part in signed:
        part = part.unwrapped()
        while part.kind == "sign":
            sign, part = "+" if sign == part.value else "-", part.parts[0].unwrapped()
        # A term that is removed inside parentheses is removed only there.
        if sign == "+" and part.kind == "sum" and not _removes_a_term(part):
            yield from _summands(part)
        else:
            yield sign, part


def _removes_a_term(node: Node) -> bool:
    return any(sign == "-" and part.kind != "number" for sign, part in zip(node.operators, node.parts[1:], strict=True))


def _group_terms(bar: Node, algebra: "_Algebra") -> list[GroupTerm]:
    if len(bar.parts) > 2:
        raise bar.error("A group term has one bar. For nested groups, write (1 | outer/inner).")
    terms = algebra.model(_summands(bar.parts[0]))
    if not terms:
        raise bar.parts[0].error("Nothing is left to vary over the groups. For an intercept, write 1.")
    return [GroupTerm(terms, columns, bar.operators == ("|",), bar) for columns in _groupings(bar.parts[1])]


def _groupings(node: Node) -> list[tuple[str, ...]]:
    """The columns of each factor: a/b is a and a:b, and a*b has b too."""
    node = node.unwrapped()
    if node.kind == "name" or (node.kind == "call" and variable(node).function == "category"):
        return [(variable(node).name,)]
    if node.kind == "text":
        raise node.error(f"Quotes mark text. For a column, write {quote(node.value)}.")
    if node.kind not in ("product", "interaction", "sum") or "-" in node.operators:
        raise node.error("After the bar comes a column, a:b, a/b or a*b. For crossed groups, write (1 | a) + (1 | b).")
    found = _groupings(node.parts[0])
    for operator, part in zip(node.operators, node.parts[1:], strict=True):
        inner, outer = _groupings(part), found[-1:] if operator == "/" else found
        joined = [tuple(dict.fromkeys(first + second)) for second in inner for first in outer]
        found = {":": joined, "/": found + joined, "*": found + inner + joined, "+": found + inner}[operator]
        if max(len(found), len(found[-1])) > limits.FACTORS:
            raise node.error(f"This is past the limit of {limits.FACTORS} grouping factors or columns.")
    return found


class _Algebra:
    def __init__(self) -> None:
        # Each variable as it was first spelled.
        self.variables: dict[Variable, Variable] = {}
        self.products = 0
        self.added: set[frozenset[Variable]] = set()

    def model(self, summands: Iterable[tuple[str, Node]]) -> tuple[Term, ...]:
        intercept, others = True, []
        for sign, node in summands:
            if node.kind == "number" and float(node.value) in (0, 1):
                intercept = (sign == "+") == (float(node.value) == 1)
            else:
                others.append((sign, node))
        terms = sorted(self.sum(others), key=len)
        written = [part.key for _, node in others for part in node.walk() if part.kind in ("name", "call")]
        place = {key: position for position, key in enumerate(dict.fromkeys(written))}
        ordered = tuple(tuple(sorted(term, key=lambda own: place[own.key])) for term in terms)
        return ((), *ordered) if intercept else ordered

    def sum(self, summands: Iterable[tuple[str, Node]]) -> _Terms:
        found: dict[frozenset[Variable], None] = {}
        for sign, node in summands:
            terms = self.terms(node)
            if sign == "+":
                found |= dict.fromkeys(terms)
                self.added.update(terms)
                self.distinct(found, node)
            elif self.added.isdisjoint(terms):
                raise node.error("'-' removes a term, and this one is not there. For a difference, write I(a - b).")
            else:
                for term in terms:
                    found.pop(term, None)
        return list(found)

    def terms(self, node: Node) -> _Terms:
        node = node.unwrapped()
        if node.kind in ("name", "call"):
            own = variable(node)
            if own.function == "offset":
                raise node.error("An offset is added by itself, outside any group term: + offset(x).")
            return [frozenset([self.variables.setdefault(own, own)])]
        if node.kind in ("sum", "sign"):
            return self.sum(_summands(node))
        if node.kind == "power":
            return self.power(node)
        if node.kind in ("product", "interaction"):
            return self.product(node)
        if node.kind == "bar":
            raise node.error(f"A group term is added by itself, as in {syntax.EXAMPLE!r}.")
        if node.kind == "text":
            raise node.error(f"Quotes mark text. For a column, write {quote(node.value)}.")
        raise node.error(
            "The only numbers among terms are a 1 or a 0 added for the intercept. Put arithmetic inside I(), and "
            "backticks round a column whose name is a number."
        )

    def product(self, node: Node) -> _Terms:
        found = self.terms(node.parts[0])
        for operator, part in zip(node.operators, node.parts[1:], strict=True):
            right = self.terms(part)
            if operator == "/":
                found = found + self.cross([frozenset().union(*found)], right, node)
            else:
                crossed = self.cross(found, right, node)
                found = found + right + crossed if operator == "*" else crossed
            found = self.distinct(found, node)
        return found

    def power(self, node: Node) -> _Terms:
        base, exponent = self.terms(node.parts[0]), node.parts[1].unwrapped()
        if len(base) == 1:
            raise node.error(f"Among terms, a power asks for interactions. For arithmetic, write I({node.text}).")
        if exponent.kind != "number" or float(exponent.value) not in range(1, limits.DEGREE + 1):
            raise exponent.error(f"The order of interactions must be a whole number from 1 to {limits.DEGREE}.")
        found = base
        for _ in range(min(int(float(exponent.value)), len(base)) - 1):
            found = self.cross(base, found, node)
        return found

    def cross(self, left: _Terms, right: _Terms, node: Node) -> _Terms:
        self.products += len(left) * len(right)
        if self.products > limits.PRODUCTS:
            raise _too_many(node)
        return self.distinct((first | second for first in left for second in right), node)

    def distinct(self, terms: Iterable[frozenset[Variable]], node: Node) -> _Terms:
        found = list(dict.fromkeys(terms))
        if len(found) > limits.TERMS:
            raise _too_many(node)
        return found


def _too_many(node: Node) -> DataError:
    return node.error(f"This expands past the limit of {limits.TERMS} terms. Ask for fewer interactions.")
