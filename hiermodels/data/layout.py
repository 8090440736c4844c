"""How a model's groups, covariates and rows turn into queries. Questions know a model's data only through this."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import dates
from hiermodels.data.dataset import RowRule
from hiermodels.data.predictors import Labelled, Predictors
from hiermodels.data.query import Pick, Query, split_factor
from hiermodels.data.table import Table, open_table
from hiermodels.errors import DataError
from hiermodels.maths.arrays import determines, distinct_rows, first_positions
from hiermodels.maths.links import Link


class Effect(NamedTuple):
    """One number that every level of a factor has, such as a rate, a slope, or the level at some time.

    Attributes:
        name: As the user asks for it.
        factor: The key of its pick in a query.
        weights: On the factor's own effects.
        label: What it measures, in the user's column names.
        link: From the scale on which it is reported to the one on which effects add up.
        centre, spread: The hyperparameters that describe its population, where it has them.
        parents: For a whole unit of ``a/b``, each outer factor and the weights on that factor's effects.
        is_unit: Whether it stands for all of its factor's effects, and not for one term.
    """

    name: str
    factor: str
    weights: tuple[float, ...]
    label: str
    link: Link
    centre: str | None
    spread: str | None
    parents: tuple[tuple[str, tuple[float, ...]], ...] = ()
    is_unit: bool = False

    @property
    def own(self) -> "Effect":
        """The part that is not shared with the other units of a parent."""
        return self._replace(parents=())

    @property
    def parts(self) -> dict[str, tuple[float, ...]]:
        """The weights on the effects of each factor that it involves."""
        return {self.factor: self.weights} | dict(self.parents)


class Fitted(NamedTuple):
    """The observations, and what would repeat them.

    A row's mean is ``weights`` times the effects of its level of the largest factor. With a ``rest``, its main
    predictor is added to them on the link scale. ``by_group`` says that there is one observation for each group.
    """

    name: str
    outcome: np.ndarray
    size: np.ndarray
    levels: np.ndarray
    weights: np.ndarray
    rest: Query | None = None
    by_group: bool = False


class Occasions(NamedTuple):
    """Where residuals are correlated: each row's subject, and its time or the position of its visit."""

    subjects: np.ndarray
    times: np.ndarray

    def take(self, rows: Any) -> "Occasions":
        return Occasions(self.subjects[rows], self.times[rows])

    def then(self, others: "Occasions") -> "Occasions":
        return Occasions(np.append(self.subjects, others.subjects), np.append(self.times, others.times))


class Request(NamedTuple):
    """New rows: as the user gave them, whether all their levels were seen, their means and sizes, and remarks."""

    frame: pd.DataFrame
    seen: np.ndarray
    query: Query
    size: np.ndarray
    notes: list[str]
    occasions: Occasions | None = None


class Term(NamedTuple):
    """Changes in some ``predictors``, such as from a category's reference level to each of the others.

    Row i of ``steps`` is how one change moves those predictors' share of each design column. Times the other
    predictors' share, it is the change in the linear predictor. Where those are zero, that is coefficient ``names[i]``.
    """

    predictors: tuple[str, ...]
    names: list[str]
    steps: Query


class Layout(ABC):
    """A model's columns, and the queries that they make.

    Attributes:
        effects, further_effects: By name, in order: those of the main predictor, and those of any further ones.
        covariates: None for a number, and the levels of a category.
        predictors: The covariates, and any other column on which a row's mean depends, such as a time or an offset.
        groupings: The columns whose combinations are each factor's levels.
        dated: The predictors that were given as dates.
        row_count, outcome, size: Of the rows as they were given, before any were summed. See ``Likelihood`` for sizes.
        counts_events: Whether the outcome is a count, whose mean is a rate for each unit of size.
        censored: For each row: 1 if the truth lies above its outcome, −1 if below, and otherwise 0.
        categories: If the outcome is one of some ordered categories. It is then held as their scores.
        is_time: Whether it is the time to an event.
        weighted_by: For counts, the column of trials or exposure.
        trends: The numeric predictors whose effect is estimated, so that a value far outside the data is a guess.
        exposure_columns: The predictors that give nothing but a row's size.
        related: The factors whose levels are related by a map or a matrix.
        occasions, subjects: Of the rows, if their residuals are correlated.
        mean_name: What a row's mean is a mean of.
        log_base: If that is a logarithm, its base.
        has_ratios: Whether it is an amount that starts from zero, so that a ratio of two means has a meaning.
    """

    effects: dict[str, Effect]
    covariates: dict[str, list[str] | None]
    predictors: dict[str, list[str] | None]
    groupings: dict[str, tuple[str, ...]]
    dated: tuple[str, ...]
    trends: tuple[str, ...]
    row_count: int
    outcome_name: str
    outcome: np.ndarray
    size: np.ndarray
    link: Link
    mean_name: str
    has_ratios: bool
    further_effects: dict[str, Effect] = {}
    censored: np.ndarray | None = None
    categories: pd.Index | None = None
    is_time = False
    log_base: float | None = None
    weighted_by: str | None = None
    exposure_columns: tuple[str, ...] = ()
    related: tuple[str, ...] = ()
    occasions: Occasions | None = None
    subjects: Labelled | None = None
    size_label = "precision of the group's own estimate"

    @cached_property
    def counts_events(self) -> bool:
        return not self.link.is_identity

    @property
    def mean_kind(self) -> str:
        """What a row's mean is called: a "rate" of events, the "probability" of one, or just a "mean"."""
        if not self.counts_events:
            return "mean"
        return "rate" if self.weighted_by else "probability" if self.link.is_bounded else "mean"

    # Groups

    @abstractmethod
    def effect(self, parameter: str | None = None, time: Any = None) -> Effect:
        """The named effect, or the default. The default belongs to the largest factor."""

    def unit(self, factor: str) -> Effect:
        """What a factor's name means."""
        return self.effect()

    @property
    def unnamed(self) -> list[Effect]:
        """The effects that a table shows, or a test takes together, when none is named."""
        return [self.effect()]

    @abstractmethod
    def levels(self, factor: str) -> Labelled:
        """Each row's level, and the levels' labels under the factor's name."""

    def labels(self, effect: Effect) -> pd.Index:
        return self.levels(effect.factor).labels

    def totals(self, effect: Effect, values: np.ndarray | None) -> np.ndarray:
        """For each level of its factor, the sum of the rows' values, or else the number of rows."""
        codes, labels = self.levels(effect.factor)
        return np.bincount(codes, values, len(labels))

    def dimension(self, effect: Effect) -> str:
        """The name of its factor among the draws."""
        return "group"

    def parents(self, factor: str) -> list[str]:
        """The factors within which the formula nests this one, as a in a/b."""
        alike = [name for name in self.groupings if split_factor(name)[0] == split_factor(factor)[0]]
        return [name for name in alike if set(self.groupings[name]) < set(self.groupings[factor])]

    @abstractmethod
    def groups(self, effect: Effect) -> Query:
        """A row for each level."""

    @abstractmethod
    def unseen(self, effect: Effect) -> Query:
        """One row: the effect of a new level, with any covariates at their means over the groups."""

    @abstractmethod
    def has_data(self, effect: Effect) -> np.ndarray:
        """Which levels have any trials, exposure or rows."""

    @abstractmethod
    def group_columns(self, effect: Effect) -> dict[str, np.ndarray]:
        """Each level's data, for tables."""

    def observed(self, effect: Effect) -> tuple[np.ndarray, np.ndarray] | None:
        """Each level's own estimate and its size (trials, exposure or precision), if the data alone give them."""
        return None

    # The fitted rows

    @property
    @abstractmethod
    def fitted(self) -> Fitted: ...

    @property
    @abstractmethod
    def values(self) -> Predictors:
        """Every predictor and grouping column."""

    @abstractmethod
    def column_labels(self, name: str) -> pd.Index:
        """What the codes of a category or a grouping column stand for."""

    @cached_property
    def rows(self) -> Query:
        """The mean of each row: for counts, per trial or unit of exposure."""
        return self.query(self.values)

    @property
    def weights(self) -> np.ndarray:
        """How much each row counts in an average."""
        return self.size if self.counts_events else np.ones(self.row_count)

    @property
    def grouping_columns(self) -> list[str]:
        return list(dict.fromkeys(name for columns in self.groupings.values() for name in columns))

    def is_continuous(self, name: str) -> bool:
        """Whether a numeric predictor has more than two values. One with two, such as a 0/1 treatment, has no curve."""
        values = self.values.numbers[name]
        return bool(((values > values.min()) & (values < values.max())).any())

    def shown(self, name: str, numbers: np.ndarray) -> Any:
        """A numeric predictor's values as a user would give them."""
        return dates.as_dates(numbers) if name in self.dated else numbers

    @cached_property
    def _level_values(self) -> dict[str, Predictors]:
        return {}

    def level_values(self, factor: str) -> Predictors:
        """For each level: its grouping columns, and the predictors that are constant within every level."""
        if factor not in self._level_values:
            levels, values = self.levels(factor).codes, self.values
            names = [name for name in self.predictors if determines(levels, (values.codes | values.numbers)[name])]
            found = values.only([*names, *self.groupings[factor]]).take(first_positions(levels))
            self._level_values[factor] = self._with_empty_levels(factor, found)
        return self._level_values[factor]

    def _with_empty_levels(self, factor: str, found: Predictors) -> Predictors:
        """A map may have levels with no rows. Their labels come last, and their predictors are NaN or −1."""
        empty = np.arange(found.count, len(self.levels(factor).labels))
        numbers = {name: np.append(own, np.nan * empty) for name, own in found.numbers.items()}
        codes = {k: np.append(own, empty if k == factor else 0 * empty - 1) for k, own in found.codes.items()}
        return Predictors(found.count + len(empty), numbers, codes) if len(empty) else found

    def own_covariates(self, factor: str) -> list[str]:
        """Those that describe a whole level, apart from its own labels."""
        constant = set(self.level_values(factor).names) - set(self.groupings[factor])
        return [name for name in self.covariates if name in constant]

    # Any rows

    @abstractmethod
    def columns(self, values: Predictors) -> Query:
        """The design of these rows, with every level at 0.

        A design column is a product of predictors, and any that ``values`` lacks count as 1. So the design of a whole
        row is the product of the designs of its parts, with their offsets added.
        """

    @property
    def tied(self) -> list[set[str]]:
        """Predictors that cannot be in different parts of a row, since one function takes them together."""
        return []

    def undefined(self, numbers: Mapping[str, np.ndarray]) -> Iterable[RowRule]:
        """The rows where a predictor has a value that the model cannot take."""
        return ()

    def inestimable(self, query: Query) -> np.ndarray:
        """Each row's weight on what the design cannot estimate, with a column for each column that it dropped."""
        return np.zeros((len(query), 0))

    def completed(self, table: Table) -> Table:
        """New rows, with any columns that the model works out from their others."""
        return table

    def find_levels(self, factor: str, codes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each row's level, from the codes of the factor's columns."""
        known = self.level_values(factor)
        # With the fitted levels put first, they keep their numbers, and new combinations are numbered after them.
        stacked = [np.concatenate([known.codes[name], codes[name]]) for name in self.groupings[factor]]
        return distinct_rows(stacked)[1][known.count :]

    def query(self, values: Predictors) -> Query:
        """The means of rows that have every predictor and grouping column."""
        design = self.columns(values)
        picks = {name: Pick(self.find_levels(name, values.codes), pick.weights) for name, pick in design.picks.items()}
        return replace(design, picks=picks)

    @abstractmethod
    def terms(self) -> dict[str, Term]:
        """Each covariate, or each term of a formula."""

    def further_terms(self) -> dict[str, list[str]]:
        """Each term of a further predictor, such as "zero:site", and the names of its coefficients."""
        return {}

    def outcome_values(self, given: Any) -> tuple[pd.Index, np.ndarray]:
        """Values of the outcome whose chances are asked for: as they are shown, and as the model holds them."""
        raise DataError(
            f"{self.outcome_name!r} is the outcome, so it cannot be set. For the chances of its values, see predict()."
        )

    def term_of(self, effect: Effect) -> Term | None:
        """What turns a row's mean into this effect, where that is something else, such as the slope of a line."""
        return None

    def open_table(self, data: Any, wanted: Sequence[Any], **reading: Any) -> Table:
        """A label that was fitted, such as a country called NA, is a label in new rows too."""
        table = open_table(data, wanted, **reading)
        known = [self.column_labels(name) for name in self.values.codes] if table.missing_values.usual else []
        table.missing_values.usual = [text for text in table.missing_values.usual if not any(text in x for x in known)]
        return table

    @abstractmethod
    def open(self, new_data: Any, **reading: Any) -> Table: ...

    @abstractmethod
    def request(self, table: Table, needs_size: bool) -> Request: ...

    def planned(self, table: Table) -> Request:
        """The rows of a study that is yet to be run, with all their columns as they were given."""
        return self.request(table, needs_size=True)._replace(frame=table.frame)

    def outcome_columns(self, outcome: np.ndarray, size: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of the data that would give this outcome."""
        return {self.outcome_name: outcome}
