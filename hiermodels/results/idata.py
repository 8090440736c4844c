"""Draws as a DataTree for ArviZ. Group draws come in fixed, seeded blocks, and large ones are made only when read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from hiermodels import limits, seeds
from hiermodels.data.layout import Effect
from hiermodels.data.query import Pick, Query
from hiermodels.hierarchy import Hierarchy
from hiermodels.maths import arrays
from hiermodels.parameters import Points, take, variable_name
from hiermodels.populations.pooling import UNGROUPED
from hiermodels.questions import prior_draws
from hiermodels.questions.unit_likelihood import UnitLikelihood

BLOCK_VALUES = 2**16


def _block_size(shape: tuple[int, int]) -> int:
    return max(1, BLOCK_VALUES // (shape[0] * shape[1]))


class Blocks(BackendArray):
    """An array (chain, draw, column). ``make`` gives block b: the columns at places b·size to (b+1)·size."""

    def __init__(
        self, make: Callable[[slice], np.ndarray], shape: tuple[int, int], places: np.ndarray, dtype: type = float
    ) -> None:
        self.make, self.places = make, places
        self.shape, self.dtype = (*shape, len(places)), np.dtype(dtype)
        self.block = _block_size(shape)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def __deepcopy__(self, memo: Any) -> "Blocks":
        return self

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chains, draws, places = np.arange(self.shape[0])[key[0]], np.arange(self.shape[1])[key[1]], self.places[key[2]]
        samples, columns = np.add.outer(chains * self.shape[1], draws), np.ravel(places)
        limits.check_draws(samples.size, len(columns))
        # Column-major, so that each block is written in one piece.
        result, order = np.empty((len(columns), samples.size), self.dtype), np.argsort(columns, kind="stable")
        every = np.array_equal(samples.ravel(), np.arange(self.shape[0] * self.shape[1]))

        def fill(members: np.ndarray) -> None:
            start = columns[members[0]] // self.block * self.block
            block = self.make(slice(start, start + self.block))
            result[members] = (block if every else block[samples.ravel()]).T[columns[members] - start]

        parts = np.split(order, np.flatnonzero(np.diff(columns[order] // self.block)) + 1)
        list(arrays.threaded(fill, parts if len(order) else []))
        return result.T.reshape(samples.shape + np.shape(places))


class Simulation:
    """Everything that follows from drawn points and a seed."""

    def __init__(
        self, hierarchy: Hierarchy, points: Points, shape: tuple[int, int], seed: int, new_groups: bool = False
    ) -> None:
        self.hierarchy, self.points, self.shape, self.seed, self.new_groups = hierarchy, points, shape, seed, new_groups
        self.layout, self.fitted, self.block = hierarchy.layout, hierarchy.layout.fitted, _block_size(shape)
        self.largest = self.layout.effect()
        self.factors: dict[str, list[Effect]] = {}
        for effect in (self.layout.effects | self.layout.further_effects).values():
            self.factors.setdefault(effect.factor, []).append(effect)

    @cached_property
    def _groups(self) -> dict[str, list[Query]]:
        return {factor: list(map(self.layout.groups, effects)) for factor, effects in self.factors.items()}

    def _effects(self, factor: str, block: slice, fresh: bool = False) -> np.ndarray:
        """Of a block of levels, with shape (draws, effects, levels). ``fresh`` ones are of new groups like them."""
        queries = self._groups[factor]
        query = Query.stack([groups[block] for groups in queries])
        if fresh:
            levels, weights = query.picks[factor]
            query = replace(query, picks={factor: Pick(levels + len(queries[0]), weights)})
        rng = seeds.stream(self.seed, "fresh effects" if fresh else "effects", int(block.start))
        # Two effects need 2 × 2 matrices, so they take a quarter of the draws at a time to stay in the cache.
        conditional, count = self.hierarchy.conditional, self.shape[0] * self.shape[1]
        step = -(-count // 4) if len(queries) == 2 and not conditional.coupled else count
        pieces = (take(self.points, slice(start, start + step)) for start in range(0, count, step))
        return np.concatenate([conditional.draw(some, query, rng) for some in pieces]).reshape(count, len(queries), -1)

    def _effect(self, factor: str, index: int, block: slice) -> np.ndarray:
        return self._effects(factor, block)[:, index]

    def _likelihood(self, block: slice) -> np.ndarray:
        levels = np.arange(*block.indices(len(self.layout.labels(self.largest))))
        if not self.hierarchy.residuals:
            return self.hierarchy.conditional.group_log_likelihood(self.points, levels)
        rows, rng = np.flatnonzero(np.isin(self.fitted.levels, levels)), seeds.stream(self.seed, "likelihood")
        found = UnitLikelihood(self.hierarchy, self.fitted.levels, rows)
        parts = arrays.chunks(self.shape[0] * self.shape[1], len(found.rows))
        return np.vstack([found(take(self.points, part), rng) for part in parts])[
            :, np.searchsorted(found.units, levels)
        ]

    def _correlated(self, rows: np.ndarray) -> np.ndarray:
        """Residuals for these rows. Each subject has its own seed, since its rows may lie in several blocks."""
        residuals, occasions = self.hierarchy.residuals, self.layout.occasions
        assert residuals is not None and occasions is not None
        found = np.empty((len(rows), self.shape[0] * self.shape[1]))
        for subject in np.unique(occasions.subjects[rows]):
            own, asked = np.flatnonzero(occasions.subjects == subject), occasions.subjects[rows] == subject
            rng = seeds.stream(self.seed, "residuals", int(subject))
            found[asked] = residuals.simulate(self.points, occasions.take(own), rng)[np.searchsorted(own, rows[asked])]
        return found.T

    @cached_property
    def _rows_by_group(self) -> np.ndarray:
        return np.argsort(self.fitted.levels, kind="stable")

    def _simulate(self, rows: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """These rows again, given the ``effects`` of each one's group, with shape (draws, effects, rows)."""
        fitted, likelihood = self.fitted, self.hierarchy.likelihood
        means = (effects * fitted.weights[rows].T).sum(axis=1)
        if fitted.rest is None:
            return likelihood.simulate(self.points, means, fitted.size[rows], rng)
        points, rest = self.hierarchy.conditional.predictors(self.points, fitted.rest[rows], rng)
        if self.hierarchy.residuals:
            return likelihood.link.inverse(means + rest + self._correlated(rows))
        return likelihood.simulate(points, likelihood.link.inverse(means + rest), fitted.size[rows], rng)

    def _storable(self, observed: np.ndarray) -> np.ndarray:
        """Counts are stored as integers, which a new group from a very heavy tail could overflow."""
        return np.minimum(observed, 2.0**62) if self.hierarchy.likelihood.discrete else observed

    def _replicates(self, block: slice) -> np.ndarray:
        rows = self._rows_by_group[block]
        levels, rng = self.fitted.levels[rows], seeds.stream(self.seed, "replicates", int(block.start))
        starts = range(levels[0] // self.block * self.block, levels[-1] + 1, self.block)
        blocks = [self._effects(self.largest.factor, slice(at, at + self.block), self.new_groups) for at in starts]
        return self._storable(self._simulate(rows, np.concatenate(blocks, axis=2)[:, :, levels - starts[0]], rng))

    @cached_property
    def _row_counts(self) -> np.ndarray:
        return np.bincount(self.fitted.levels, minlength=len(self.layout.labels(self.largest)))

    def _group_summaries(self, totals: np.ndarray, block: slice = slice(None)) -> np.ndarray:
        """One number for a group's rows: the total of counts, or the mean of measurements."""
        if self.hierarchy.likelihood.discrete:
            return self._storable(totals)
        return totals / np.maximum(self._row_counts[block], 1)

    def _group_replicates(self, block: slice) -> np.ndarray:
        """Each group's summary, had its effects been drawn afresh. It depends on its data through the points alone."""
        rng = seeds.stream(self.seed, "group replicates", int(block.start))
        effects = self._effects(self.largest.factor, block, fresh=True)
        first = self._row_counts[: block.start].sum()
        rows = self._rows_by_group[first : first + self._row_counts[block].sum()]
        totals = np.zeros((effects.shape[2], len(effects)))
        for part in arrays.chunks(len(rows), len(effects)):
            places = self.fitted.levels[rows[part]] - block.start
            np.add.at(totals, places, self._simulate(rows[part], effects[:, :, places], rng).T)
        return self._group_summaries(totals.T, block)

    def _lazy(
        self,
        node: str,
        make: Callable[[slice], np.ndarray],
        dimension: str,
        places: np.ndarray,
        dtype: type = float,
        from_rows: bool = False,
    ) -> xr.Variable:
        """A saved fit may leave out a variable that is ``regenerable`` in its node, if it is large or costly."""
        array = indexing.LazilyIndexedArray(Blocks(make, self.shape, places, dtype))
        cost = len(self.fitted.outcome) * self.shape[0] * self.shape[1] if from_rows else 0
        encoding = {"preferred_chunks": {dimension: self.block}, "regenerable": node, "cost": cost}
        return xr.Variable(("chain", "draw", dimension), array, encoding=encoding)

    def _named(self, values: Points) -> dict[str, Any]:
        """Variables from values by parameter. Coefficients share one, in which any that have no values are NaN."""
        terms, absent = self.hierarchy.parameters.coefficients, np.full(self.shape, np.nan)
        shaped = {name: np.array(x).reshape(self.shape) for name, x in values.items()}
        variables: dict[str, Any] = {
            variable_name(name): (("chain", "draw"), x) for name, x in shaped.items() if name not in terms
        }
        if shaped.keys() & terms:
            stacked = np.stack([shaped.get(name, absent) for name in terms], axis=-1)
            variables["coefficient"] = ("chain", "draw", "term"), stacked
        return variables

    def _group_effects(self, factor: str) -> dict[str, Any]:
        effects = self.factors[factor]
        names, dimension = [variable_name(effect.name) for effect in effects], self.layout.dimension(effects[0])
        levels = np.arange(len(self.layout.labels(effects[0])))
        if len(levels) * np.prod(self.shape) * len(effects) > limits.EAGER_VALUES:
            makers = (partial(self._effect, factor, i) for i in range(len(effects)))
            return {
                name: self._lazy("posterior", make, dimension, levels) for name, make in zip(names, makers, strict=True)
            }
        blocks = [slice(start, start + self.block) for start in levels[:: self.block]]
        draws = np.concatenate(list(arrays.threaded(partial(self._effects, factor), blocks)), axis=2)
        dims = "chain", "draw", dimension
        return {name: (dims, draws[:, i].reshape(*self.shape, -1)) for i, name in enumerate(names)}

    def _coordinates(self) -> dict[str, np.ndarray]:
        coords = {"chain": np.arange(self.shape[0]), "draw": np.arange(self.shape[1])}
        for first, *_ in self.factors.values():
            coords[self.layout.dimension(first)] = self.layout.labels(first).to_numpy()
        if not self.fitted.by_group:
            coords["row"] = np.arange(len(self.fitted.outcome))
        if terms := self.hierarchy.parameters.coefficients:
            coords["term"] = np.array(terms, object)
        return coords

    def _observations(self) -> dict[str, dict[str, Any]]:
        """The data, their replicates and their log likelihood.

        ArviZ pairs these by name to leave a group out, which is valid only for replicates from new groups. So the log
        likelihood never shares a name with replicates for the same groups.
        """
        fitted, groups = self.fitted, self.layout.dimension(self.largest)
        rows, dtype = groups if fitted.by_group else "row", np.int64 if self.hierarchy.likelihood.discrete else float
        replicates = self._lazy("posterior_predictive", self._replicates, rows, np.argsort(self._rows_by_group), dtype)
        nodes: dict[str, dict[str, Any]] = {
            "observed_data": {fitted.name: (rows, fitted.outcome.astype(dtype))},
            "posterior_predictive": {fitted.name: replicates},
        }
        if not self.hierarchy.pooling.has_centre:
            return nodes
        name, levels = fitted.name, np.arange(len(self._row_counts))
        if not (self.new_groups and fitted.by_group):
            name, totals = f"group_{fitted.name}", np.bincount(fitted.levels, fitted.outcome, len(levels))
            nodes["observed_data"][name] = groups, self._group_summaries(totals).astype(dtype)
            nodes["posterior_predictive"][name] = self._lazy(
                "posterior_predictive", self._group_replicates, groups, levels, dtype, from_rows=True
            )
        likelihood = self._lazy("log_likelihood", self._likelihood, groups, levels, from_rows=fitted.rest is not None)
        return nodes | {"log_likelihood": {name: likelihood}}

    def tree(self, statistics: Mapping[str, np.ndarray], attrs: Mapping[str, Any]) -> xr.DataTree:
        hierarchy, rng = self.hierarchy, seeds.stream(self.seed, "prior")
        names = hierarchy.parameters.names
        posterior = self._named({name: hierarchy.integrator.parameter(name, self.points) for name in names})
        for factor in () if hierarchy.pooling is UNGROUPED else self.factors:
            posterior |= self._group_effects(factor)
        nodes = {
            "posterior": posterior,
            "sample_stats": {name: (("chain", "draw"), values) for name, values in statistics.items()},
            **self._observations(),
            "log_prior": self._named(prior_draws.log_densities(hierarchy, self.points)),
            "prior": self._named(prior_draws.draws(hierarchy, self.shape[0] * self.shape[1], rng)),
        }
        indexes, datasets = xr.Dataset(coords=self._coordinates()), {}
        for node, variables in nodes.items():
            if variables:
                sample_dims = {} if node == "observed_data" else {"sample_dims": ["chain", "draw"]}
                bare = xr.Dataset(variables, attrs=sample_dims)
                datasets[node] = bare.assign_coords(indexes[list(bare.dims)].coords)
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | datasets)
