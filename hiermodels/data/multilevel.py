"""The layout of a multilevel model: any factors, and covariates that vary by row."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hiermodels.data import labels, new_rows, novelty
from hiermodels.data.dataset import NOT_NEGATIVE, NUMBER, TIME, Kind, RowRule, collect
from hiermodels.data.formula import FormulaDesign, checks, functions, group_means, outcomes, reading, steps, trials
from hiermodels.data.layout import Effect, Fitted, Layout, Occasions, Request, Term
from hiermodels.data.predictors import Labelled, Predictors
from hiermodels.data.query import ZERO, Pick, Query, split_factor
from hiermodels.data.regression import Factor
from hiermodels.data.table import Table, open_table
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.maths.arrays import distinct_rows, first_positions, value_by_code
from hiermodels.maths.links import IDENTITY
from hiermodels.parameters import variable_name

if TYPE_CHECKING:
    from hiermodels.families.base import Family

SIZES = ("trials", "exposure", "se", "variance", "precision")
LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}
# Names that the draws, or ArviZ, use for something else.
RESERVED_DIMENSIONS = {
    *("chain", "draw", "sample", "row", "term", "coefficient", "sigma", "dispersion", "outcome", "group_outcome"),
    *("plot", "column", "label", "summary", "model", "quantile", "ci_bound", "plot_axis", "row_index", "col_index"),
}


def _size(values: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Each row's trials, exposure or standard error, from whichever role the model has."""
    if "variance" in values:
        return np.sqrt(values["variance"])
    if "precision" in values:
        return values["precision"] ** -0.5
    return next((values[role] for role in ("trials", "exposure", "se") if role in values), np.ones(count))


class FormulaLayout(Layout):
    """Effects are deviations on the link scale.

    The role "risk" adds its link to a row's linear predictor. Every other role gives the row's size. If the family
    takes an exposure and none is given, the formula's offsets are its log.
    """

    def __init__(self, design: FormulaDesign, family: "Family") -> None:
        link, kinds, rows = family.link, family.kinds, design.rows
        self.design, self.scheme, self.family, self.link, self.kinds = design, design.scheme, family, link, kinds
        self.factors, self.groupings = {factor.name: factor for factor in design.main_factors}, design.groupings
        self._every_factor = {factor.name: factor for factor in design.factors}
        self.counts_events, self.censored, self.categories = family.discrete, rows.censored, family.categories
        self.is_time = family.is_time or bool(self.scheme.formula.event)
        self.largest = max(design.main_factors, key=lambda factor: len(factor.labels))
        self.related = tuple(rows.relations)
        self.row_count, self.outcome_name, self.outcome = len(rows), rows.outcome_name, design.outcome
        outcome, self.mean_name = self.scheme.formula.outcome.node, rows.outcome_name
        self.log_base = LOG_BASES.get(outcome.value) if outcome.kind == "call" and link.is_identity else None
        is_amount = (
            not rows.has_known_errors and (outcome.kind != "call" or outcome.value == "I") and design.outcome.min() >= 0
        )
        self.has_ratios = is_amount or not link.is_identity

        self.dated, self.risk = rows.dated, rows.roles.get("risk")
        self.trends = tuple(dict.fromkeys(name for own in self.scheme.modelled for name in own.columns))
        self.covariates = {name: x for name, x in design.variables.items() if x or name in self.trends}
        self.predictors = ({self.risk: None} if self.risk else {}) | design.variables
        self._visit: str | None = None
        if (series := design.series) is not None:
            self.occasions, self.subjects = series.occasions, series.subjects
            # Under us, a row's sigma goes with its visit.
            self._visit = series.term.time if len(series.visits) else None
            self.predictors |= {
                name: series.visits.tolist() for name in {self._visit} - {None, *self.predictors} if name
            }
        self.size_roles = {role: (name, kinds[role]) for role, name in rows.roles.items() if role in SIZES}
        self.size = _size({role: rows.numbers[name] for role, name in rows.roles.items()}, len(rows))
        self.size_label = next((name for name, _ in self.size_roles.values()), "rows")
        self.weighted_by = self.size_label if self.size_roles and family.discrete else None
        self.offset_is_exposure = family.size_multiplies_mean and not rows.roles and design.offset is not None
        if self.offset_is_exposure and design.offset is not None:
            self.size, self.size_label = np.exp(design.offset), self._exposure_name()
            self.weighted_by = self.size_label
            self.exposure_columns = tuple(name for name in design.variables if name not in self.covariates)
        terms = [self._term(factor, column) for factor in design.factors for column in range(len(factor.effects))]
        self.effects = {effect.name: effect for effect in terms if effect.factor in self.factors}
        self.further_effects = {effect.name: effect for effect in terms if effect.factor not in self.factors}

    def _exposure_name(self) -> str:
        """ "t" for offset(log(t))."""
        offsets = [own.argument for own in self.scheme.formula.offsets]
        logged = [node.kind == "call" and node.value == "log" for node in offsets]
        names = [node.parts[0].text if log else f"exp({node.text})" for node, log in zip(offsets, logged, strict=True)]
        return " × ".join(names)

    # Groups

    def _label(self, factor: str, slope: str = "1") -> str:
        what = f"{self.link.quantity} of {self.outcome_name}" if self.link.quantity else self.outcome_name
        predictor, factor = split_factor(factor)
        what = {"": what, ZERO: "log odds of an extra zero"}.get(predictor, f"log of {predictor}")
        return f"{what}{'' if slope == '1' else f' per unit of {slope}'}, against a typical {factor}"

    def _term(self, factor: Factor, column: int) -> Effect:
        weights = tuple(float(own == column) for own in range(len(factor.effects)))
        name, label = factor.effect_name(column), self._label(factor.name, factor.effects[column])
        return Effect(name, factor.name, weights, label, IDENTITY, None, factor.spread_name(column))

    @cached_property
    def units(self) -> dict[str, Effect]:
        """By factor: the whole unit, with its slopes at their columns' means and with its parents' effects."""
        means = {
            name: tuple(np.average(factor.columns, axis=0, weights=self.weights).tolist())
            for name, factor in self.factors.items()
        }
        units = {}
        for name, factor in self.factors.items():
            parents = tuple((parent, means[parent]) for parent in self.parents(name))
            # Slopes alone give a unit no level, and at a centred column's mean would make every unit zero.
            has_level = any(len(term.categories) == len(term.parts) for term in self.scheme.varying[name])
            if parents or (has_level and len(factor.effects) > 1):
                units[name] = Effect(name, name, means[name], self._label(name), IDENTITY, None, None, parents, True)
            else:
                units[name] = self.effects[factor.effect_name(0)]
        return units

    def unit(self, factor: str) -> Effect:
        return self.units[factor]

    def effect(self, parameter: str | None = None, time: Any = None) -> Effect:
        """A term's name means its own deviation, and a factor's the whole unit. Spaces and brackets do not matter."""
        if time is not None:
            raise ValueError("time= applies to linear_growth models. Here, use at= or means(by=, at=).")
        asked = self.largest.name if parameter is None else str(parameter)
        if asked in self.effects:
            return self.effects[asked]
        if asked in self.factors:
            return self.units[asked]
        for name, effect in (self.effects | self.units | self.further_effects).items():
            if asked.replace(" ", "") in (name.replace(" ", ""), f"({name.replace(' ', '')})"):
                return effect
        innermost = [name for name, columns in self.groupings.items() if columns[-1] == asked and name in self.factors]
        if len(innermost) == 1:
            return self.units[innermost[0]]
        names = [*self.factors, *self.effects, *self.further_effects]
        raise ValueError(f"The group parameters are {listing(names)}, not {asked!r}.{did_you_mean(asked, names)}")

    def levels(self, factor: str) -> Labelled:
        own = self._every_factor[factor]
        return Labelled(own.codes, own.labels.rename(own.grouping))

    def dimension(self, effect: Effect) -> str:
        name = variable_name(split_factor(effect.factor)[1])
        return f"{name} (factor)" if name in RESERVED_DIMENSIONS else name

    def _deviations(self, effect: Effect, levels: Mapping[str, np.ndarray]) -> Query:
        count = len(levels[effect.factor])
        picks = {name: Pick(levels[name], np.broadcast_to(x, (count, len(x)))) for name, x in effect.parts.items()}
        return Query(np.broadcast_to(0.0, (count, len(self.design.coefficients))), picks)

    def groups(self, effect: Effect) -> Query:
        codes, labels = self.levels(effect.factor)
        parents = {name: self.levels(name).codes[first_positions(codes)] for name, _ in effect.parents}
        return self._deviations(effect, {effect.factor: np.arange(len(labels))} | parents)

    def unseen(self, effect: Effect) -> Query:
        return self._deviations(effect, {name: np.array([len(self.levels(name).labels)]) for name in effect.parts})

    def has_data(self, effect: Effect) -> np.ndarray:
        return self.totals(effect, self.size) > 0

    def group_columns(self, effect: Effect) -> dict[str, np.ndarray]:
        columns = {"n": self.totals(effect, None)}
        if self.censored is not None:
            columns["censored"] = self.totals(effect, self.censored != 0).astype(np.int64)
        if self.counts_events:
            is_share = "weights" in self.design.rows.roles and self.outcome_name == self.scheme.formula.outcome.name
            name = f"{self.outcome_name} × {self.size_label}" if is_share else self.outcome_name
            columns[name] = self.totals(effect, self.design.outcome).astype(np.int64)
            if self.weighted_by:
                size = self.totals(effect, self.size)
                columns[self.size_label] = size.astype(np.int64) if self.kinds[self.family.size_role].count else size
        return columns

    # The fitted rows

    @cached_property
    def values(self) -> Predictors:
        rows, numeric = self.design.rows, [*self.scheme.numeric_columns, *filter(None, [self.risk])]
        codes = {name: own.codes for name, own in rows.labelled.items()}
        return Predictors(len(rows), {name: rows.numbers[name] for name in numeric}, codes)

    def column_labels(self, name: str) -> pd.Index:
        labels = self.design.rows.labelled[name].labels
        if name not in self.design.rows.relations:
            return labels
        return labels.append(self.factors[name].labels[len(labels) :])

    def _offset(self, of_formula: np.ndarray | None, numbers: Mapping[str, np.ndarray]) -> np.ndarray | None:
        offsets = [] if of_formula is None or self.offset_is_exposure else [of_formula]
        offsets += [self.link.forward(numbers[self.risk])] if self.risk and self.risk in numbers else []
        return np.sum(offsets, axis=0) if offsets else None

    @cached_property
    def rows(self) -> Query:
        offset = self._offset(self.design.offset, self.values.numbers)
        return self._with_visits(replace(self.design.regression().query(), offset=offset, natural=True), self.values)

    def _with_visits(self, rows: Query, values: Predictors) -> Query:
        """Under us, a further column for each visit. A number between two visits has a share in each."""
        if (name := self._visit) is None:
            return rows
        visits = np.eye(len(self.column_labels(name)))
        if name in values.codes:
            return replace(rows, further=visits[values.codes[name]])
        if name not in values.numbers:
            return replace(rows, further=np.ones((values.count, len(visits))))
        times = value_by_code(self.values.codes[name], self.values.numbers[name])
        order = np.argsort(times)
        shares = [np.interp(values.numbers[name], times[order], own[order]) for own in visits]
        return replace(rows, further=np.column_stack(shares))

    @cached_property
    def fitted(self) -> Fitted:
        others = {name: pick for name, pick in self.rows.picks.items() if name != self.largest.name}
        rest = replace(self.rows, picks=others)
        return Fitted("outcome", self.design.outcome, self.size, self.largest.codes, self.largest.columns, rest)

    # Any rows

    def columns(self, values: Predictors) -> Query:
        checks.check_size(values.count, self.scheme.fixed, self.scheme.varying)
        variables = self.scheme.values(values.count, values.without(self.exposure_columns).numbers, values.codes)
        for own, columns in variables.numeric.items():
            if not np.isfinite(columns).all():
                raise DataError(f"{own.name} has no finite value there. Give other values of {listing(own.columns)}.")
        offset = self._offset(self.scheme.offset(variables), values.numbers)
        return self._with_visits(replace(self.scheme.design(variables), offset=offset, natural=True), values)

    @property
    def tied(self) -> list[set[str]]:
        variables = self.scheme.modelled if self.offset_is_exposure else self.scheme.numeric
        return [set(own.columns) for own in variables if len(own.columns) > 1]

    def undefined(self, numbers: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        yield from reading.undefined(self.scheme.numeric, numbers, self.scheme.memory)
        if self.risk and self.risk in numbers:
            yield RowRule(self.risk, ~self.kinds["risk"].valid(numbers[self.risk]), self.kinds["risk"].expected)

    def inestimable(self, query: Query) -> np.ndarray:
        if query.aliased is None:
            return super().inestimable(query)
        left = query.aliased - query.coefficients @ self.scheme.aliases
        rounding = 1e-7 * (1 + np.abs(query.aliased) + np.abs(query.coefficients) @ np.abs(self.scheme.aliases))
        return np.where(np.abs(left) > rounding, left, 0)

    def completed(self, table: Table) -> Table:
        formula, roles = self.scheme.formula, self.design.rows.roles
        sources = trials.sources(formula, roles)
        if sources and not table.has(roles["trials"]) and all(map(table.has, sources)):
            counts = {name: table.numbers(name, sources, count=True).values for name in sources}
            table = table.with_columns({roles["trials"]: trials.added_up(formula, roles, counts)})
        for name, mean in formula.means.items():
            if not table.has(name) and all(map(table.has, [*mean.of.columns, *mean.group])):
                table = table.with_columns({name: self._new_means(table, name, mean)})
        return table

    def _new_means(self, table: Table, name: str, mean: group_means.GroupMean) -> np.ndarray:
        """A fitted group keeps its mean, and a new one has that of its rows in the table."""
        rows, codes = self.design.rows, {own: new_rows.group_codes(self, table, own) for own in mean.group}
        factor = next(key for key, columns in self.groupings.items() if set(columns) == set(mean.group))
        levels, fitted = self.find_levels(factor, codes), self.level_values(factor).numbers[name]
        found = np.append(fitted, np.nan).take(levels, mode="clip")
        if len(new := np.flatnonzero(np.isnan(found))):
            kinds = {own: TIME if own in rows.dated else NUMBER for own in mean.of.columns if own in rows.numbers}
            sizes = {self.weighted_by: NOT_NEGATIVE} if self.weighted_by and table.has(self.weighted_by) else {}
            some, categories = table.take(new), [own for own in mean.of.columns if own not in kinds]
            numbers = reading.check_cells(some, kinds | sizes, categories, lambda _: ()).values
            labelled = {
                own: Labelled(new_rows.category_codes(self, some, own), self.column_labels(own)) for own in categories
            }
            weights = numbers[str(self.weighted_by)] if sizes else np.ones(len(new))
            found[new] = group_means.averaged(mean.by_row(numbers, labelled), levels[new], weights)
        return found

    def terms(self) -> dict[str, Term]:
        means = {name: float(np.average(x, weights=self.weights)) for name, x in self.values.numbers.items()}
        return {
            term.name: Term(
                term.predictors,
                term.column_names(""),
                steps.steps(self.scheme, term, means),
            )
            for term in self.scheme.whole
            if term.parts
        }

    def further_terms(self) -> dict[str, list[str]]:
        return {
            f"{predictor}:{term.name}": [f"{predictor}:{name}" for name in term.column_names("")]
            for predictor, terms in self.scheme.further.items()
            for term in terms
            if term.parts
        }

    def outcome_values(self, given: Any) -> tuple[pd.Index, np.ndarray]:
        if self.counts_events or self.design.rows.has_known_errors:
            return super().outcome_values(given)
        shown = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given]).unique()
        if self.categories is not None:
            if (positions := labels.locate(self.categories, shown)).min(initial=0) < 0 or not len(shown):
                raise DataError(
                    f"The categories of {self.outcome_name!r} are {listing(self.categories.tolist())}, not {given!r}."
                )
            return self.categories[positions], outcomes.scores(self.categories)[positions]
        values, (low, high) = pd.to_numeric(shown.astype(str), errors="coerce").to_numpy(float), self.link.support
        if not (len(values) and np.isfinite(values).all() and ((low <= values) & (values <= high)).all()):
            raise DataError(
                f"Values of {self.outcome_name!r} must be finite numbers from {low:g} to {high:g}, not {given!r}."
            )
        return shown if shown.dtype.kind in "if" else pd.Index(values), values

    def open(self, new_data: Any, **reading: Any) -> Table:
        covariates = [name for name in self.covariates if name not in self.scheme.formula.means]
        table = self.open_table(new_data, [*covariates, *self.grouping_columns, *self._series_columns], **reading)
        # A frame may hold its labels in its index, as the tables do.
        return (
            table if table.from_file or isinstance(new_data, Table) else open_table(table.frame, self.grouping_columns)
        )

    def _roles_in(self, table: Table, needs_size: bool) -> dict[str, tuple[str, Kind]]:
        """The columns that give new rows' sizes. After a fit to single units, one named after its role may."""
        if self.size_roles or self.offset_is_exposure or not self.counts_events:
            return {
                role: own
                for role, own in self.size_roles.items()
                if table.has(own[0]) or (needs_size and role != "precision")
            }
        role = self.family.size_role
        taken = [self.outcome_name, *self.values.names]
        return {role: (role, self.kinds[role])} if table.has(role) and not reading.spelled(role, taken) else {}

    def request(self, table: Table, needs_size: bool) -> Request:
        table = self.completed(table)
        roles = self._roles_in(table, needs_size)
        new_rows.refuse_misnamed_groups(self, table)
        codes, notes = new_rows.every_group(self, table)
        levels = {name: self.find_levels(name, codes) for name in self.groupings}
        names = [name for name in self.predictors if needs_size or table.has(name) or name not in self.exposure_columns]
        values = Predictors(len(table), {}, codes) | new_rows.predictors(self, table, names, levels)
        size = _size(collect(table, [], roles, summary_rows=False).values if roles else {}, len(table))
        if self.offset_is_exposure:
            offset = self.scheme.offset(self.scheme.values(len(table), values.numbers, {}))
            size = size if offset is None else np.exp(offset)
        shown = [*self.grouping_columns, *self.design.variables, *(name for name, _ in roles.values())]
        frame = new_rows.given_columns(table, shown + ([self.risk] if self.risk else []) + self._series_columns)
        seen = np.all([own < len(self.levels(name).labels) for name, own in levels.items()], axis=0)
        occasions = self._occasions(table) if self.subjects and needs_size else None
        if occasions and self.subjects:
            seen &= occasions.subjects < len(self.subjects.labels)
        return Request(frame, seen, self.query(values), size, new_rows.extrapolations(self, values) + notes, occasions)

    @property
    def _series_columns(self) -> list[str]:
        return [*series.term.columns, series.term.time] if (series := self.design.series) else []

    def _occasions(self, table: Table) -> Occasions:
        """Of new rows. Unseen subjects are numbered after the fitted ones."""
        assert self.subjects is not None
        (*columns, time), first = self._series_columns, first_positions(self.subjects.codes)
        novelty.refuse_near_columns([name for name in columns if not table.has(name)], new_rows.unused(self, table))
        codes = [np.append(self.values.codes[name][first], new_rows.group_codes(self, table, name)) for name in columns]
        subjects = distinct_rows(codes)[1][len(first) :]
        if self._visit:
            reading.check_cells(table, {}, [time], lambda _: ())
            return Occasions(subjects, new_rows.category_codes(self, table, time))
        if not (table.has(time) or all(map(table.has, columns))):
            return Occasions(subjects, np.zeros(len(table)))
        kinds = {time: new_rows.kind_of(self, table, time)}
        return Occasions(subjects, reading.check_cells(table, kinds, [], lambda _: ()).values[time])

    def outcome_columns(self, outcome: np.ndarray, size: np.ndarray) -> dict[str, Any]:
        """Nothing in them is censored."""
        formula, rows = self.scheme.formula, self.design.rows
        if rows.categories:
            return {self.outcome_name: outcomes.as_categories(outcome, rows.categories)}
        columns = trials.as_given(formula, rows.roles, outcome, size)
        if formula.event:
            columns[formula.event.columns[0]] = functions.solve(formula.event.argument, np.ones(len(outcome), int))
        return columns | ({rows.roles["censored"]: np.full(len(outcome), "none")} if "censored" in rows.roles else {})
