"""The layout of the classic models: one factor, and covariates that describe whole groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data import dates, labels, new_rows, novelty
from hiermodels.data.dataset import Dataset, Kind, collect
from hiermodels.data.design import Design
from hiermodels.data.layout import Effect, Fitted, Layout, Request, Term
from hiermodels.data.predictors import Labelled, Predictors
from hiermodels.data.query import GROUP, Pick, Query
from hiermodels.data.table import Table, open_table
from hiermodels.errors import DataError, listing, warn
from hiermodels.maths.arrays import first_positions
from hiermodels.text import JOINER, sorted_labels


@dataclass(frozen=True)
class RowSize:
    """The columns, by role, that say how large a future row is, and its size from them.

    An ``optional`` column is one that the fit did without.
    """

    columns: Mapping[str, tuple[str, Kind]] = field(default_factory=dict)
    size: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = None
    optional: bool = False


class OneLevel(Layout):
    """A query's coefficients are those of the design, once for each effect.

    Args:
        columns: Each group's data, for tables.
        observed: From the weights of an effect, the groups' own estimates and their sizes.
        size: Each row's trials or exposure, where the ``fitted`` observations are sums of rows.
        origin: For lines, the time at which the intercept is measured.
    """

    def __init__(
        self,
        data: Dataset,
        design: Design,
        effects: Sequence[Effect],
        *,
        fitted: Fitted,
        columns: dict[str, np.ndarray],
        observed: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        row_size: RowSize,
        size_label: str = Layout.size_label,
        size: np.ndarray | None = None,
        origin: float | None = None,
    ) -> None:
        self.data, self.design, self.effects = data, design, {effect.name: effect for effect in effects}
        self.covariates, self.row_count, self.size_label = design.levels, len(data.codes), size_label
        self._fitted, self._columns, self._observed = fitted, columns, observed
        self.row_size, self.origin, self.outcome_name = row_size, origin, data.names[fitted.name]
        self.outcome, self.size = data.values[fitted.name], fitted.size if size is None else size
        self.link, self.time = effects[0].link, data.names.get("time")
        self.mean_name = self.outcome_name if self.time else effects[0].label
        # An estimate may be a difference or a logarithm.
        self.has_ratios = not self.link.is_identity or (not fitted.by_group and self.outcome.min() >= 0)
        self.predictors = self.covariates | ({self.time: None} if self.time else {})
        self.trends = tuple(name for name, levels in self.predictors.items() if levels is None)
        self.dated = tuple(data.names[role] for role in data.dated)
        self.weighted_by = None if self.link.is_identity or row_size.optional else size_label

    # Groups

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.design.matrix(self.data.covariates, len(self.data.labels))

    def effect(self, parameter: str | None = None, time: Any = None) -> Effect:
        if time is not None:
            if self.origin is None:
                raise ValueError("time= applies to growth models only.")
            if parameter is not None:
                raise ValueError("Give parameter= or time=, not both.")
            since = dates.as_time(time, "time", "time" in self.data.dated) - self.origin
            times = self.data.values["time"]
            for remark in novelty.far_outside(
                self.data.names["time"], np.array([since + self.origin]), times, self.data.dated
            ):
                warn(remark)
            label = f"{self.data.names['value']} at {self.data.names['time']} {labels.as_text(time)}"
            return self.effects["intercept"]._replace(name=label, weights=(1, since), label=label)
        if parameter is not None and parameter not in self.effects:
            raise ValueError(f"The group parameters are {listing(list(self.effects))}, not {parameter!r}.")
        return self.effects[parameter or list(self.effects)[-1]]

    @property
    def unnamed(self) -> list[Effect]:
        return list(self.effects.values())

    def levels(self, factor: str) -> Labelled:
        return Labelled(self.data.codes, self.data.labels.rename(self.data.group_name))

    @cached_property
    def _label_columns(self) -> dict[str, Labelled]:
        """Each group's label in each of the columns that were joined to make its own."""
        data = self.data
        parts = [label.split(JOINER) for label in data.labels] if len(data.group) > 1 else []
        # A label that itself holds the joiner cannot be taken apart again.
        if not parts or any(len(own) != len(data.group) for own in parts):
            # With no label column, a covariate may have the name that the groups go under.
            name = data.group_name + " (label)" * (not data.group and data.group_name in self.predictors)
            return {name: Labelled(np.arange(len(data.labels)), data.labels)}
        found = {}
        for name, cells in zip(data.group, map(np.array, zip(*parts, strict=True)), strict=True):
            distinct = pd.Index(sorted_labels(cells), dtype=str)
            found[name] = Labelled(distinct.get_indexer(cells), labels.factorize(distinct.to_series(), True)[1])
        return found

    @cached_property
    def groupings(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        return {GROUP: tuple(self._label_columns)}

    def _query(self, design: np.ndarray, levels: np.ndarray, weights: Any) -> Query:
        """Groups, seen or not, with these rows of the design and weights on their effects."""
        weights = np.broadcast_to(np.asarray(weights, float), (len(design), len(self.effects)))
        coefficients = (weights[:, :, None] * design[:, None]).reshape(len(design), -1)
        return Query(coefficients, {GROUP: Pick(levels, weights)}, natural=True)

    def groups(self, effect: Effect) -> Query:
        return self._query(self.matrix, np.arange(len(self.matrix)), effect.weights)

    def unseen(self, effect: Effect) -> Query:
        return self._query(self.design.matrix({}, 1), np.array([len(self.matrix)]), effect.weights)

    def has_data(self, effect: Effect) -> np.ndarray:
        return self.fitted.size > 0 if self.fitted.by_group else np.ones(len(self.data.labels), bool)

    def group_columns(self, effect: Effect) -> dict[str, np.ndarray]:
        return self._columns | self.data.covariates

    def observed(self, effect: Effect) -> tuple[np.ndarray, np.ndarray]:
        return self._observed(np.array(effect.weights))

    # The fitted rows

    @property
    def fitted(self) -> Fitted:
        return self._fitted

    @cached_property
    def values(self) -> Predictors:
        data, numbers = self.data, {self.time: self.data.values["time"]} if self.time else {}
        codes = {name: own.codes[data.codes] for name, own in self._label_columns.items()}
        for name, by_group in data.covariates.items():
            if self.covariates[name]:
                codes[name] = self.column_labels(name).get_indexer(by_group)[data.codes]
            else:
                numbers[name] = by_group[data.codes]
        return Predictors(self.row_count, numbers, codes)

    def column_labels(self, name: str) -> pd.Index:
        levels = self.covariates.get(name)
        return pd.Index(levels, dtype=str) if levels else self._label_columns[name].labels

    # Any rows

    def _covariates(self, values: Predictors) -> dict[str, np.ndarray]:
        """As the data hold them: numbers, and the labels of categories."""
        return {
            name: np.array(levels, object)[values.codes[name]] if levels else values.numbers[name]
            for name, levels in self.covariates.items()
            if name in (values.codes if levels else values.numbers)
        }

    def columns(self, values: Predictors) -> Query:
        weights = np.ones((values.count, len(self.effects)))
        if self.time in values.numbers:
            weights[:, 1] = values.numbers[self.time] - self.origin
        design = self.design.matrix(self._covariates(values), values.count, absent=1.0)
        return self._query(design, np.zeros(values.count, int), weights)

    def terms(self) -> dict[str, Term]:
        """For lines, a covariate has one term for the level, averaged over time, and one for the slope."""
        found, owners = {}, np.array(self.design.owners)
        for effect in self.effects.values():
            prefix, is_slope = f"{effect.name}:" if self.time else "", effect.weights[0] == 0
            for name in self.covariates:
                own = np.flatnonzero(owners == name)
                design = np.eye(1 + len(owners))[1 + own] / self.design.scale[own, None]
                steps = self._query(design, np.zeros(len(own), int), effect.weights if is_slope else 1.0)
                steps.picks[GROUP] = Pick(np.zeros(len(own), int), np.zeros((len(own), len(self.effects))))
                names = [prefix + self.design.terms[i] for i in own]
                found[prefix + name] = Term((name, str(self.time)) if is_slope else (name,), names, steps)
        return found

    def term_of(self, effect: Effect) -> Term | None:
        if self.time is None:
            return None
        steps = self._query(np.ones((1, self.matrix.shape[1])), np.zeros(1, int), effect.weights)
        return Term((self.time,), [effect.name], steps)

    def open(self, new_data: Any, **reading: Any) -> Table:
        names = [] if self.row_size.optional else [name for name, _ in self.row_size.columns.values()]
        table = self.open_table(new_data, names or self.data.group, **reading)
        if table.from_file or isinstance(new_data, Table):
            return table
        # A frame may hold its labels in its index, as the tables do, and as the data of a fit with no group= may have.
        frame, label = table.frame, self.data.group_name
        if not (self.data.group or table.has(label)) and (frame.index.name or frame.index.dtype.kind not in "iu"):
            frame = frame.assign(**{label: frame.index.to_flat_index()})
        return open_table(frame, [*self.data.group, label])

    def request(self, table: Table, needs_size: bool) -> Request:
        fitted, sizes = self.data, self.row_size
        # Several label columns may also come joined, as the tables give them.
        group = next((list(names) for names in (fitted.group, [fitted.group_name]) if any(map(table.has, names))), [])
        roles = {
            role: (name, kind)
            for role, (name, kind) in sizes.columns.items()
            if kind.time or table.has(name) or (needs_size and not sizes.optional)
        }
        if not group:
            used = [*fitted.names.values(), *fitted.covariates]
            novelty.refuse_near_columns(fitted.group, [name for name in table.frame if name not in used])
        data = collect(table, group, roles, summary_rows=False)
        if set(data.dated) != set(fitted.dated) & set(roles):
            expected = "dates" if "time" in fitted.dated else "numbers"
            raise DataError(f"Column {fitted.names['time']!r} must hold {expected}, as in the fit.")

        position = labels.locate(fitted.labels, data.labels) if group else np.full(len(data.labels), -1)
        new = position < 0
        if group:
            novelty.refuse_near_labels(fitted.group_name, fitted.labels, data.labels[new])
        position[new] = len(fitted.labels) + np.arange(new.sum())
        levels = position[data.codes]
        values = new_rows.predictors(self, table, list(self.predictors), {GROUP: levels})
        covariates = self._one_for_each_group(self._covariates(values), data, position)

        frame = replace(data, covariates=covariates).to_frame().iloc[:, 0 if group else 1 :]
        size = sizes.size(data.values) if sizes.size and len(roles) == len(sizes.columns) else np.ones(len(table))
        design = self.columns(values)
        query = replace(design, picks={GROUP: Pick(levels, design.picks[GROUP].weights)})
        return Request(frame, ~new[data.codes], query, size, new_rows.extrapolations(self, values))

    def planned(self, table: Table) -> Request:
        """Its groups are all new, so one that has a fitted group's label is not held to that group's covariates."""
        names = [name for name in (*self.data.group, self.data.group_name) if table.has(name)]
        labelled = {table.column(name).name: "new " + table.column(name).astype(str) for name in names}
        return super().planned(table.with_columns(labelled))._replace(frame=table.frame)

    def _one_for_each_group(
        self, by_row: Mapping[str, np.ndarray], data: Dataset, position: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The covariates of the groups in new rows. A seen group may not be given others than its own."""
        found, seen = {}, position < len(self.data.labels)
        for name, given in by_row.items():
            own = found[name] = given[first_positions(data.codes)]
            own[seen] = self.data.covariates[name][position[seen]]
            own = own[data.codes]
            differs = given != own if self.covariates[name] else ~np.isclose(given, own, rtol=1e-6, atol=0)
            groups = np.unique(data.codes[differs])
            if seen[groups].any():
                raise DataError(
                    f"{listing(data.labels[groups[seen[groups]]].tolist())} had another value of {name!r} in the fit. "
                    "Leave the column out for seen groups, or use a new label for a new group with this value."
                )
            if len(groups):
                raise DataError(
                    f"Covariate {name!r} varies within {listing(data.labels[groups].tolist())}. A covariate describes "
                    "a whole group, so give each of its values a label of its own."
                )
        return found
