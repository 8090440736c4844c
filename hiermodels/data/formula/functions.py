"""The fixed list of functions that a formula may name, and the variables that they make of columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hiermodels.data.formula import bases, limits
from hiermodels.data.formula.syntax import Node, quote
from hiermodels.errors import did_you_mean, listing

_POINTWISE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "I": np.positive,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
}
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "I": np.positive,
    "log": np.exp,
    "log2": np.exp2,
    "log10": partial(np.power, 10),
    "log1p": np.expm1,
    "sqrt": np.square,
    "exp": np.log,
}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_CATEGORIES = ("C", "factor", "as.factor")
_BASES = ("poly", "bs", "ns")
# Each function's options after its first argument, in R's order.
_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*_POINTWISE, "center", "offset"], ()),
    **dict.fromkeys(_CATEGORIES, ("reference", "contr")),
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "Boundary.knots"),
    "ns": ("df", "knots", "Boundary.knots"),
}
_CODINGS = {"Sum": "sum", "sum": "sum", "contr.sum": "sum", "Treatment": "treatment", "contr.treatment": "treatment"}
_TRUTH = {"TRUE": True, "True": True, "T": True, "FALSE": False, "False": False, "F": False}
_INSTEAD = {
    "cbind": "It goes alone before '~', as cbind(successes, failures).",
    **dict.fromkeys(("ar1", "us"), "It is added by itself, in the first formula, as in y ~ x + ar1(day | subject)."),
    **dict.fromkeys(("ar", "corAR1", "corCAR1", "ou"), "For serial correlation, write ar1(day | subject)."),
    **dict.fromkeys(("unstr", "corSymm"), "For an unstructured covariance, write us(visit | subject)."),
    **dict.fromkeys(("cs", "corCompSymm"), "For compound symmetry, write (1 | subject)."),
    **dict.fromkeys(("car", "gr"), "Write (1 | group), and give neighbours= or similarity=."),
    "s": "For a smooth curve, write ns(x, df=4).",
    "relevel": "To choose the reference, write C(x, reference='level').",
}

# What center(), scale() and the bases learn from the fitted data, by the key of their node.
type Memory = dict[str, Any]


@dataclass(frozen=True)
class Variable:
    """A column or a function of columns: one of the things that a term multiplies.

    ``function`` is "column" for a bare name, "category", "offset", a basis, or "number" for any other expression.
    """

    key: str
    name: str = field(compare=False)
    function: str = field(compare=False)
    node: Node = field(compare=False)
    argument: Node = field(compare=False)
    options: Mapping[str, Any] = field(compare=False)

    @property
    def columns(self) -> list[str]:
        return _columns(self.argument)

    @property
    def width(self) -> int:
        """How many columns a numeric variable makes."""
        if self.function == "poly":
            return self.options["degree"]
        return self.options["df"] if self.function in _BASES else 1

    @property
    def is_basis(self) -> bool:
        return self.function in _BASES

    @property
    def is_linear(self) -> bool:
        """Whether it only adds, subtracts and shifts its columns, as I(x - group_mean(x, g)) does."""
        plain = ("name", "number", "sum", "sign", "parentheses")
        return all(node.kind in plain or node.value in ("I", "center") for node in self.node.walk())

    def values(self, numbers: Mapping[str, np.ndarray], memory: Memory) -> np.ndarray:
        """Shape (rows, width). The first call with a ``memory`` fits, and later ones reuse what was fitted."""
        x = evaluate(self.argument, numbers, memory)
        if self.function not in _BASES:
            return x[:, None]
        if self.key not in memory:
            try:
                memory[self.key] = bases.fit(self.function, x, self.options)
            except bases.UnsuitableError as error:
                raise self.node.error(str(error)) from None
        with np.errstate(all="ignore"):
            return memory[self.key](x)


def variable(node: Node) -> Variable:
    """Check a name, a call or some arithmetic, without any data."""
    if node.kind == "name":
        return Variable(node.key, node.value, "column", node, node, {})
    argument, options = _arguments(node) if node.kind == "call" else (node, {})
    if node.value in _CATEGORIES:
        if argument.kind != "name":
            raise argument.error(f"{node.value}() takes the name of one column.")
        return Variable(node.key, argument.value, "category", node, argument, options)
    function = node.value if node.value in (*_BASES, "offset") else "number"
    argument = node if function == "number" else argument
    _check_arithmetic(argument)
    if not _columns(argument):
        raise node.error("This names no column, so it is the same in every row.")
    options = _with_defaults(node, options) if function in _BASES else options
    return Variable(node.key, node.text, function, node, argument, options)


def evaluate(node: Node, numbers: Mapping[str, np.ndarray], memory: Memory) -> np.ndarray:
    """Arithmetic on columns, with NaN wherever some step has no finite answer."""
    if node.kind == "name":
        return numbers[node.value]
    if node.kind == "number":
        return np.array(float(node.value))
    operands = [_arguments(node)[0]] if node.kind == "call" else node.parts
    x, *others = (evaluate(part, numbers, memory) for part in operands)
    with np.errstate(all="ignore"):
        if node.kind == "call":
            x = _POINTWISE[node.value](x) if node.value in _POINTWISE else _standardized(node, x, memory)
        elif node.kind == "power":
            x = x ** others[0]
        elif node.kind == "sign":
            x = -x if node.value == "-" else x
        else:
            for operator, other in zip(node.operators, others, strict=True):
                x = _OPERATORS[operator](x, other)
    return np.where(np.isfinite(x), x, np.nan)


def solve(node: Node, value: np.ndarray) -> np.ndarray:
    """The values of an expression's one column at which it takes this value."""
    if node.kind == "name":
        return value
    operands = list(node.parts[:1] if node.kind == "call" else node.parts)
    unknown = [i for i, part in enumerate(operands) if _columns(part)]
    if len(unknown) > 1 or (node.kind == "call" and node.value not in _INVERSES):
        raise node.error(
            "This outcome cannot be turned back into one column. Add it to the data as a column of its own."
        )
    known = [np.nan if i in unknown else float(evaluate(part, {}, {})) for i, part in enumerate(operands)]
    with np.errstate(all="ignore"):
        if node.kind == "call":
            inner = _INVERSES[node.value](value)
        elif node.kind == "power":
            inner = np.log(value) / np.log(known[0]) if unknown[0] else value ** (1 / known[1])
        elif node.kind == "sign":
            inner = -value if node.value == "-" else value
        else:
            inner = _solve_run(node.operators, known, unknown[0], value)
    if not np.isfinite(inner).all() or (node.value == "sqrt" and value.min() < 0):
        raise node.error("Some simulated values of this are impossible. Add it to the data as a column of its own.")
    return solve(operands[unknown[0]], inner)


def _solve_run(operators: Sequence[str], known: Sequence[float], position: int, value: np.ndarray) -> np.ndarray:
    """One operand of a sum or a product, given the rest."""
    join, undo = ("+", "-") if not operators or operators[0] in "+-" else ("*", "/")
    signs = [join, *operators]
    for i in (i for i in range(len(known)) if i != position):
        value = _OPERATORS[undo if signs[i] == join else join](value, known[i])
    return value if signs[position] == join else _OPERATORS[undo](float(join == "*"), value)


def _standardized(node: Node, x: np.ndarray, memory: Memory) -> np.ndarray:
    if node.key not in memory:
        options, known = _arguments(node)[1], x[np.isfinite(x)]
        centre = known.mean() if len(known) and options.get("center", True) else 0.0
        scaled = node.value == "scale" and options.get("scale", True) and len(known) > 1 and np.ptp(known) > 0
        memory[node.key] = centre, np.sqrt(np.sum((known - centre) ** 2) / (len(known) - 1)) if scaled else 1.0
    centre, spread = memory[node.key]
    return (x - centre) / spread


def _columns(node: Node) -> list[str]:
    if node.kind == "name":
        return [node.value]
    operands = node.parts[:1] if node.kind == "call" else node.parts
    return list(dict.fromkeys(name for part in operands for name in _columns(part)))


def _check_arithmetic(node: Node) -> None:
    if node.kind == "text":
        raise node.error(f"Quotes mark text. For a column, write {quote(node.value)}.")
    if node.kind in ("bar", "interaction"):
        raise node.error("Inside a function there is only arithmetic: + - * / and ** or ^.")
    if node.kind != "call":
        for part in node.parts:
            _check_arithmetic(part)
        return
    argument = _arguments(node)[0]
    if node.value in (*_CATEGORIES, *_BASES, "offset"):
        raise node.error(f"{node.value}() cannot be used inside another function.")
    _check_arithmetic(argument)


def _arguments(call: Node) -> tuple[Node, dict[str, Any]]:
    """A call's first argument, and its options by name."""
    if call.value not in _OPTIONS:
        known = f"The functions are {', '.join(_OPTIONS)}."
        advice = _INSTEAD.get(call.value) or f"{did_you_mean(call.value.split('.')[-1], _OPTIONS)} {known}".strip()
        raise call.error(f"There is no function {call.value!r}. {advice}")
    if not call.parts:
        raise call.error(f"{call.value}() needs a column.")
    first, *rest = call.parts
    if first.kind == "keyword":
        raise first.error(f"The first argument of {call.value}() is a column, with no keyword.")
    names, options = _OPTIONS[call.value], dict[str, Any]()
    for part in rest:
        if call.value in _CATEGORIES and (coding := _coding(part)):
            options |= coding
            continue
        unused = [name for name in names if name not in options]
        name, value = (part.value, part.parts[0]) if part.kind == "keyword" else (next(iter(unused), ""), part)
        name = "reference" if name == "ref" else name
        if name not in unused:
            takes = f"a column and, once each, {listing(names)}" if names else "one argument"
            raise part.error(f"{call.value}() takes {takes}.")
        options[name] = _option(name, value)
    return first, options


def _coding(node: Node) -> dict[str, Any] | None:
    """The options for Sum, contr.sum or Treatment('b'), as patsy and R spell them."""
    is_named = node.kind == "keyword" and node.value == "contr"
    node = node.parts[0] if is_named else node
    # In quotes, a name such as "Sum" is a level.
    if node.value in _CODINGS and (node.kind in ("name", "call") or is_named or "." in node.value):
        options = {"contr": _CODINGS[node.value]}
        for level in node.parts[:1]:
            options["reference"] = _option("reference", level.parts[0] if level.kind == "keyword" else level)
        return options
    if is_named or node.value.startswith("contr.") or (node.kind == "name" and node.value in ("Helmert", "Poly")):
        raise node.error("The codings are Treatment and Sum. For other contrasts, use pairwise() or contrast().")
    return None


def _option(name: str, node: Node) -> Any:
    if name == "reference":
        if node.kind in ("text", "name"):
            return node.value
        if node.kind == "number" or (node.kind == "sign" and node.parts[0].kind == "number"):
            return node.text
        raise node.error("Expected the reference level, as in C(x, reference='level').")
    if name in ("raw", "center", "scale"):
        if node.kind != "name" or node.value not in _TRUTH:
            raise node.error(f"{name} must be TRUE or FALSE.")
        return _TRUTH[node.value]
    if name in ("degree", "df"):
        most = limits.DEGREE if name == "degree" else limits.COEFFICIENTS
        if node.kind != "number" or float(node.value) not in range(1, most + 1):
            raise node.error(f"{name} must be a whole number from 1 to {most}.")
        return int(float(node.value))
    knots = node.parts if node.kind == "call" and node.value == "c" else (node,)
    values = [
        float(evaluate(knot, {}, {})) if all(part.kind in ("number", "sign") for part in knot.walk()) else np.nan
        for knot in knots
    ]
    if not np.isfinite(values).all() or (name == "Boundary.knots" and len(values) != 2):
        raise node.error(f"{name} must be {'numbers' if name == 'knots' else 'two numbers'}, as in {name}=c(10, 20).")
    return tuple(sorted(values))


def _with_defaults(call: Node, options: dict[str, Any]) -> dict[str, Any]:
    if call.value == "poly":
        return {"degree": 1, "raw": False} | options
    options = {"degree": 3} | options
    without_knots = options["degree"] if call.value == "bs" else 1
    needed = without_knots + len(options.get("knots", ()))
    if "knots" in options and options.get("df", needed) != needed:
        raise call.error(f"These knots make df={needed}. Give df or knots, not both.")
    if options.get("df", needed) < needed:
        raise call.error(f"df must be at least the degree, {needed}. For fewer columns, use ns().")
    return {"df": needed} | options
