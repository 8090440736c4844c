"""Binomial rows as people give them: cbind(k, n - k), successes and failures, or a proportion and its weights."""

from collections.abc import Iterator, Mapping

import numpy as np

from hiermodels.data.dataset import COUNT, Kind, RowRule
from hiermodels.data.formula import functions
from hiermodels.data.formula.terms import Formula


def _is_proportion(x: np.ndarray) -> np.ndarray:
    return (x >= 0) & (x <= 1)


PROPORTION = Kind("a proportion from 0 to 1 (for a count, give its total as trials=)", _is_proportion)


def _total(formula: Formula) -> str | None:
    """The n of cbind(k, n - k)."""
    node = formula.failures.argument.unwrapped() if formula.failures else None
    if node and node.operators == ("-",) and node.parts[0].kind == "name" and node.parts[1].key == formula.outcome.key:
        return node.parts[0].value
    return None


def column(formula: Formula, roles: Mapping[str, str], taken: list[str]) -> str | None:
    """The name under which the trials go, if the user gave them in some other way than by trials=."""
    if name := roles.get("weights") or _total(formula):
        return name
    failures = formula.failures.name if formula.failures else roles.get("failures")
    return failures and (f"{formula.outcome.name} + {failures}" if "trials" in taken else "trials")


def sources(formula: Formula, roles: Mapping[str, str]) -> list[str]:
    """The columns from which ``added_up`` finds the trials, if the table has no column of them."""
    if _total(formula) or not (formula.failures or "failures" in roles):
        return []
    return formula.outcome.columns + (formula.failures.columns if formula.failures else [roles["failures"]])


def added_up(formula: Formula, roles: Mapping[str, str], numbers: Mapping[str, np.ndarray]) -> np.ndarray:
    failures = formula.failures and functions.evaluate(formula.failures.argument, numbers, {})
    successes = functions.evaluate(formula.outcome.argument, numbers, {})
    return np.round(successes + (numbers[roles["failures"]] if failures is None else failures))


def rules(formula: Formula, roles: Mapping[str, str], numbers: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
    """Each blames a column by its name."""
    if formula.failures:
        broken = ~COUNT.valid(functions.evaluate(formula.failures.argument, numbers, {}))
        yield RowRule(formula.failures.columns[-1], broken, f"a value for which {formula.failures.name} is a count")
    if "weights" in roles:
        share, size = functions.evaluate(formula.outcome.argument, numbers, {}), numbers[roles["weights"]]
        # A proportion is often printed to as few as two decimals.
        decimals = next((d for d in range(2, 7) if np.allclose(share, share.round(d), 0, 1e-12, equal_nan=True)), 6)
        broken = np.abs(share * size - np.round(share * size)) > 0.501 * 10.0**-decimals * size
        expected = f"a whole number of successes out of the row's {roles['weights']!r}, as weights= gives the trials"
        yield RowRule(formula.outcome.columns[0], broken, expected)


def successes_column(formula: Formula, roles: Mapping[str, str]) -> str | None:
    """The k of k/n, where n is the weights."""
    node = formula.outcome.argument
    node = node.parts[0].unwrapped() if node.value == "I" and node.kind == "call" else node
    is_share = node.operators == ("/",) and all(part.kind == "name" for part in node.parts)
    return node.parts[0].value if is_share and node.parts[1].value == roles.get("weights") else None


def as_given(
    formula: Formula, roles: Mapping[str, str], outcome: np.ndarray, size: np.ndarray
) -> dict[str, np.ndarray]:
    """The user's columns that would give this outcome, out of so many trials if it is binomial."""
    if name := successes_column(formula, roles):
        return {name: outcome}
    shown = outcome / np.maximum(size, 1) if "weights" in roles else outcome
    columns = {formula.outcome.columns[0]: functions.solve(formula.outcome.argument, shown)}
    if sources(formula, roles):
        failures = (size - outcome).astype(np.int64)
        if formula.failures:
            return columns | {formula.failures.columns[0]: functions.solve(formula.failures.argument, failures)}
        return columns | {roles["failures"]: failures}
    return columns
