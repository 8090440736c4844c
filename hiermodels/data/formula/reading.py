"""Reading the columns that a formula names, with every bad cell reported by its row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data import dates, labels
from hiermodels.data.categories import is_category, level_order, refuse_stray_spellings
from hiermodels.data.dataset import COUNT, NOT_OFFERED, NUMBER, TIME, Dataset, Kind, RowRule, Rules, collect
from hiermodels.data.formula import group_means, outcomes, series, trials
from hiermodels.data.formula.functions import Memory, Variable, evaluate
from hiermodels.data.formula.rows import Rows
from hiermodels.data.formula.syntax import quote
from hiermodels.data.formula.terms import Formula, columns_used, expand
from hiermodels.data.predictors import Labelled
from hiermodels.data.table import Table, open_table
from hiermodels.data.totals import without_totals
from hiermodels.errors import DataError, check_choice, did_you_mean, listing
from hiermodels.io import header
from hiermodels.maths.arrays import distinct_rows

_AMOUNT = r"\s*[-+]?(?:[$€£¥]\s*[\d.,]+|[\d.,]+\s*[%$€£¥])\s*"


def read(
    table: Any,
    formula: str,
    *,
    roles: Mapping[str, Any] | None = None,
    rules: Rules = lambda _: (),
    categorical: str | Sequence[Any] | None = (),
    reference: Mapping[Any, Any] | None = None,
    missing: str = "raise",
    totals: str | None = None,
) -> Rows:
    """Read and check the columns of a formula.

    Parameters
    ----------
    table
        A ``Table``, or anything that ``open_table`` opens.
    roles
        The ``Kind`` of the "outcome", and the column and ``Kind`` of any other role, such as "trials".
    rules
        Conditions between roles, as for ``collect``. They see the outcome after any function of it.
    categorical
        Columns of numbers that are categories.
    reference
        The reference level of any category. The default is its first level.
    missing
        "raise", or "drop" to leave out rows with an empty cell in a column that is used.
    totals
        "drop" or "keep", for rows that may be totals of the others.
    """
    check_choice("missing", missing, ("raise", "drop"))
    parsed, others = expand(formula), dict(roles or {})
    outcome_kind: Kind = others.pop("outcome", NUMBER)
    role_columns = {role: str(name) for role, (name, _) in others.items()}
    wanted = [*columns_used(formula), *role_columns.values()]
    table = open_table(table, wanted)
    for name in wanted:
        table.column(name)

    # The column to blame for each role, and what each numeric column must hold.
    blamed = {"outcome": parsed.outcome.columns[0]} | role_columns
    kinds = {name: kind_of(table, name) for name in parsed.outcome.columns}
    kinds |= dict.fromkeys(parsed.failures.columns if parsed.failures else (), COUNT)
    if parsed.event:
        kinds |= dict.fromkeys(parsed.event.columns, outcomes.EVENT if parsed.event.function == "column" else NUMBER)
    kinds |= {str(name): kind for name, kind in others.values()}
    if parsed.outcome.function == "column":
        kinds[parsed.outcome.name] = outcome_kind
    given_rows = len(table)
    # A total does not add up proportions.
    measured = {name: (name, kind) for name, kind in kinds.items() if kind not in (trials.PROPORTION, outcomes.SIDE)}
    table, notes = without_totals(table, parsed.grouping_columns, measured, totals)

    declared = [categorical] if isinstance(categorical, str) else [] if categorical is None else list(categorical)
    bare = _bare_categories(table, parsed, declared)
    variables = [own for own in parsed.variables_read if own.name not in parsed.means]
    categories = list(dict.fromkeys([*bare, *(own.name for own in variables if own.function == "category")]))
    numeric = [own for own in variables if own.function != "category"]
    numeric = [own for own in numeric if own.function != "column" or own.name not in bare]
    kinds |= {
        name: kind_of(table, name) for own in numeric for name in own.columns if name not in (*kinds, *parsed.means)
    }
    for name in (own.name for own in numeric if own.function == "column" and kinds[own.name] is NUMBER):
        kinds[name] = replace(NUMBER, expected=f"{NUMBER.expected}; for categories, write C({quote(name)})")
    term, visits = parsed.series, []
    if term and term.kind == series.US:
        visits = [term.time]
    elif term and term.time not in kinds:
        kind, advice = kind_of(table, term.time), "; ar1() needs times, and us() takes named visits"
        kinds[term.time] = replace(kind, expected=kind.expected + advice)
    label_columns = list(dict.fromkeys(categories + parsed.grouping_columns + visits))
    complete = _complete(table, kinds, label_columns)

    def all_rules(numbers: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        yield from undefined([parsed.outcome, *numeric], numbers, {})
        yield from trials.rules(parsed, role_columns, numbers)
        if parsed.event and parsed.event.function != "column":
            broken = ~outcomes.EVENT.valid(evaluate(parsed.event.argument, numbers, {}))
            yield RowRule(parsed.event.columns[0], broken, f"a value for which {parsed.event.name} is 0 or 1")
        outcome = evaluate(parsed.outcome.argument, numbers, {})
        if parsed.outcome.function != "column":
            expected = f"a value for which {parsed.outcome.name} is {outcome_kind.expected}"
            yield RowRule(blamed["outcome"], ~outcome_kind.valid(outcome), expected)
        for rule in rules({role: numbers[name] for role, name in role_columns.items()} | {"outcome": outcome}):
            yield rule._replace(role=blamed[rule.role])

    def kept_rules(numbers: Mapping[str, np.ndarray]) -> list[RowRule]:
        return [rule._replace(broken=rule.broken & complete) for rule in all_rules(numbers)]

    checked = check_cells(table, kinds, label_columns, kept_rules, missing)
    table = table if complete.all() else table.take(np.flatnonzero(complete))
    for name in (name for name in categories + visits if not spelled(name, declared)):
        refuse_stray_spellings(table, name)
    labelled = {name: _labelled(table, name, shortened=len(table) < given_rows) for name in label_columns}
    notes += [note for name in label_columns for note in labels.doubts(labelled[name].labels)]
    numbers, given_roles = dict(checked.values), dict(role_columns)
    if term:
        times = labelled[term.time].codes if visits else numbers[term.time]
        series.refuse_repeats(term, table, [*(labelled[name].codes for name in term.columns), times])
    if size := trials.column(parsed, role_columns, wanted):
        given_roles["trials"] = size
        numbers |= {} if size in numbers else {size: trials.added_up(parsed, role_columns, numbers)}
    numbers |= _group_means(parsed, numbers, labelled, given_roles)
    return Rows(
        formula=formula,
        numbers=numbers,
        labelled=labelled,
        roles=given_roles,
        categorical=tuple(bare),
        reference=_references(reference, categories, list(kinds)),
        dated=tuple(name for name, kind in kinds.items() if kind.time and table.holds_dates(name)),
        notes=(*checked.notes, *notes),
    )


def _group_means(
    formula: Formula, numbers: Mapping[str, np.ndarray], labelled: Mapping[str, Labelled], roles: Mapping[str, str]
) -> dict[str, np.ndarray]:
    size, found = roles.get("trials") or roles.get("exposure"), {}
    for name, mean in formula.means.items():
        groups = distinct_rows([labelled[column].codes for column in mean.group])[1]
        weights = numbers[size] if size else np.ones(len(groups))
        found[name] = group_means.averaged(mean.by_row(numbers, labelled), groups, weights)
    return found


def kind_of(table: Table, name: str) -> Kind:
    return TIME if holds_durations(table, name) or table.holds_dates(name) else NUMBER


def holds_durations(table: Table, name: str) -> bool:
    return table.once(("durations", name), lambda: dates.holds_durations(table.column(name)))


def check_cells(
    table: Table, kinds: Mapping[str, Kind], label_columns: Sequence[str], rules: Rules, missing: str = NOT_OFFERED
) -> Dataset:
    """The numeric columns. Their bad cells, and empty cells among the labels, are reported together."""
    roles = {name: (name, kind) for name, kind in kinds.items()}
    gapped = [name for name in label_columns if (table.labels([name])[0] < 0).any()]
    return collect(table, (), roles, rules, covariates=gapped, categorical=gapped, missing=missing, summary_rows=False)


def undefined(variables: Iterable[Variable], numbers: Mapping[str, np.ndarray], memory: Memory) -> Iterator[RowRule]:
    """The rows where a function has no answer, such as the logarithm of zero."""
    for own in variables:
        if own.argument.kind != "name" and numbers.keys() >= set(own.columns):
            calls = {node.value for node in own.argument.walk() if node.kind == "call"}
            why = " (a logarithm needs a number above zero)" if calls & {"log", "log2", "log10"} else ""
            broken = ~NUMBER.valid(evaluate(own.argument, numbers, memory))
            yield RowRule(own.columns[0], broken, f"a value for which {own.argument.text} is a finite number{why}")


def spelled(name: Any, choices: Sequence[str]) -> str | None:
    """The choice that a name means, whatever its case or spacing, as with the columns of a table."""
    if name in choices:
        return name
    return next((choice for choice in choices if header.key(choice) == header.key(name)), None)


def _bare_categories(table: Table, formula: Formula, categorical: Sequence[Any]) -> list[str]:
    variables = [own for own in formula.variables_read if own.name not in formula.means]
    bare = [own.name for own in variables if own.function == "column"]
    known = bare + [own.name for own in variables if own.function == "category"] + formula.grouping_columns
    known += [formula.series.time] if formula.series else []
    declared = []
    for name in categorical:
        declared.append(spelled(name, known))
        if declared[-1] is None:
            raise DataError(f"categorical= names {name!r}, which is no term of the formula.{did_you_mean(name, known)}")

    def is_meant_so(name: str) -> bool:
        if name in declared or isinstance(table.column(name).dtype, pd.CategoricalDtype):
            return True
        return not kind_of(table, name).time and is_category(table, name)

    categories = [name for name in bare if is_meant_so(name)]
    for name in (name for name in categories if name not in declared):
        _refuse_amounts(table, name)
    return categories


def _refuse_amounts(table: Table, name: str) -> None:
    """Cells such as "$1,200" or "15%" are text, but nobody means each as a category."""
    found = table.labels([name])[1][:1000].astype(str)
    amounts = found[found.str.fullmatch(_AMOUNT)]
    if 2 * len(amounts) > len(found):
        raise DataError(
            f"Column {name!r} holds amounts such as {amounts[0]!r}. Remove the sign to use it as a number, or write "
            f"C({quote(name)}) for categories."
        )


def _references(reference: Mapping[Any, Any] | None, categories: list[str], numeric: list[str]) -> dict[str, str]:
    if not isinstance(reference, Mapping | None):
        raise DataError(f"reference= maps a column to its level, as in {{'arm': 'placebo'}}. Found {reference!r}.")
    found = {}
    for name, level in (reference or {}).items():
        category = spelled(name, categories)
        if category is None:
            advice = f"Its categories are {listing(categories)}." if categories else "It has none."
            advice = f"To make it one, write C({quote(name)})." if spelled(name, numeric) else advice
            raise DataError(
                f"reference= names {name!r}, which is no category in the formula.{did_you_mean(name, categories)} "
                + advice
            )
        found[category] = labels.as_text(level)
    return found


def _complete(table: Table, kinds: Mapping[str, Kind], label_columns: Sequence[str]) -> np.ndarray:
    """The rows with a value in every column. Each other row is either dropped or refused by ``check_cells``."""
    numeric = [name for name, kind in kinds.items() if not kind.time]
    gaps = np.zeros(len(table), bool)
    for name, kind in kinds.items():
        gaps |= np.isnan((table.times(name, numeric) if kind.time else table.numbers(name, numeric, kind.count)).values)
    for name in label_columns:
        gaps |= table.labels([name])[0] < 0
    return ~gaps


def _labelled(table: Table, name: str, shortened: bool) -> Labelled:
    """A column's labels, in order."""
    codes, found = Labelled(*table.labels([name])).take(slice(None))
    if shortened and table.from_file:
        # "Total" or a footnote may have been all that made a column of integers text.
        merged, found = labels.factorize(pd.Series(found), from_file=True)
        codes = merged[codes]
    order = level_order(table.column(name), found)
    return Labelled(np.argsort(order)[codes], found[order])
