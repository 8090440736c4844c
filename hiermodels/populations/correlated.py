"""Normal effects for the factors of a multilevel model, with their spreads, correlations and default priors.

A factor's effects are b = basis · root · z with z standard normal. ``basis`` is fixed: it scales each column by its sd
and, in a correlated term with an intercept, centres the columns, so that the default priors depend on neither the unit
nor the origin of a column. ``root`` is the lower Cholesky factor of the covariance in that basis.

Correlations are sampled as canonical partial correlations, which range freely over (−1, 1). Under LKJ(η) on a q × q
matrix, those given k earlier columns are independent with density ∝ (1 − r²)^(η + (q − 2 − k)/2 − 1) (Lewandowski,
Kurowicka and Joe, 2009).
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from hiermodels.data.query import GROUP
from hiermodels.data.regression import Factor
from hiermodels.parameters import CORRELATION, POSITIVE, UNIT, Points, Range
from hiermodels.populations.pooling import Pooling
from hiermodels.priors import LKJ, Exponential, Prior

CENTRED = " (centred)"
# No pooling is the limit of an infinite spread, which this many times a typical one reaches to within rounding.
FLAT_SPREAD = 1e20


def rho_name(factor: Factor, first: int, second: int) -> str:
    return f"rho[{factor.effect_name(first, second)}]"


def share_name(factor: Factor) -> str:
    return f"structured[{factor.name}]"


def ranges(factors: Sequence[Factor]) -> dict[str, Range]:
    """The reported spreads, correlations and structured shares, in order."""
    found: dict[str, Range] = {}
    for factor in factors:
        for block in factor.blocks:
            found |= {factor.spread_name(column): POSITIVE for column in block}
            found |= {rho_name(factor, *pair): CORRELATION for pair in combinations(block, 2)}
        found |= {share_name(factor): UNIT} if factor.relation else {}
    return found


def _centred_names(factor: Factor, block: tuple[int, ...]) -> list[str]:
    """The reported parameters of a term whose meaning changes when its columns are centred."""
    if factor.effects[block[0]] != "1" or len(block) == 1:
        return []
    return [factor.spread_name(block[0]), *(rho_name(factor, *pair) for pair in combinations(block, 2))]


def prior_ranges(factors: Sequence[Factor]) -> dict[str, Range]:
    """Everything that takes a prior: the reported parameters, and their centred forms."""
    found = ranges(factors)
    names = [name for factor in factors for block in factor.blocks for name in _centred_names(factor, block)]
    return found | {name + CENTRED: found[name] for name in names}


def column_sds(columns: np.ndarray) -> np.ndarray:
    """The unit of a prior on each column's coefficient. A constant column counts by its size."""
    sds = columns.std(axis=0)
    return np.where(sds > 1e-12 * np.abs(columns[0]), sds, np.abs(columns[0]))


class _Block(NamedTuple):
    """The sampled parameters of some correlated columns: a spread for each, and a partial correlation for each pair."""

    columns: tuple[int, ...]
    spreads: list[str]
    partials: dict[tuple[int, int], str]


class CorrelatedNormal:
    """The populations of all the factors. ``scale`` is the mean of the default prior on a spread, per sd of a column.

    ``given`` holds the user's priors. They are on the parameters as reported, so one on a term's intercept or on a
    correlation leaves that term uncentred. The names in ``priors`` are accepted too, and give the same model again.

    Attributes:
        sampled: The prior of each sampled parameter, the largest factor's first.
        priors: The same, as they are shown to the user.
        ranges: Of the reported and the sampled parameters.
        names, spreads, correlations: The reported parameters: all of them in order, and each kind.
        basis: By factor. ``factor.columns @ basis`` are the columns that the ``roots`` apply to.
        sds: By factor, the sd of each column. A row of ``roots`` has the length of its sampled spread times this.
    """

    def __init__(self, factors: Sequence[Factor], scale: float, given: Mapping[str, Prior]) -> None:
        self.factors, self.scale, self.ranges = factors, scale, ranges(factors)
        self.names = list(self.ranges)
        self.spreads = [name for name in self.names if self.ranges[name] == POSITIVE]
        self.correlations = [name for name in self.names if name not in self.spreads]
        self.sampled: dict[str, Prior] = {}
        self.priors: dict[str, Prior] = {}
        self.sds = {factor.name: column_sds(factor.columns) for factor in factors}
        self.basis = {name: np.diag(1 / sds) for name, sds in self.sds.items()}
        self._blocks: dict[str, list[_Block]] = {}
        for factor in sorted(factors, key=lambda factor: (bool(factor.predictor), -len(factor.labels))):
            self._blocks[factor.name] = [self._add_block(factor, block, given) for block in factor.blocks]

    def _add_block(self, factor: Factor, block: tuple[int, ...], given: Mapping[str, Prior]) -> _Block:
        taus, sds = [factor.spread_name(column) for column in block], self.sds[factor.name]
        rhos = {(i, j): rho_name(factor, block[i], block[j]) for i, j in combinations(range(len(block)), 2)}
        movable = _centred_names(factor, block)
        centred = bool(movable) and not given.keys() & set(movable)
        suffix = CENTRED if centred else ""
        if not centred and (mixed := [name + CENTRED for name in movable if name + CENTRED in given]):
            raise ValueError(
                f"A prior on {mixed[0]!r} cannot go with one on {next(name for name in movable if name in given)!r}. "
                "Give all of a term's priors with its columns centred, or all of them as they are reported."
            )
        if centred:
            slopes = list(block[1:])
            self.basis[factor.name][block[0], slopes] = -factor.columns[:, slopes].mean(axis=0) / sds[slopes]

        spreads, scale = [taus[0] + suffix, *taus[1:]], 1.0 if factor.predictor else self.scale
        for name, column in zip(spreads, block, strict=True):
            self.sampled[name] = self.priors[name] = given.get(name, Exponential(sds[column] / scale))
            self.ranges[name] = POSITIVE

        shared, partials = _correlation_prior([name + suffix for name in rhos.values()], given), {}
        for (i, j), reported in rhos.items():
            partials[i, j] = name = reported + suffix + (" (partial)" if i else "")
            self.sampled[name] = LKJ(shared.eta + (len(block) - 2 - i) / 2) if isinstance(shared, LKJ) else shared
            self.priors[reported + suffix] = shared
            self.ranges[name] = CORRELATION
        return _Block(block, spreads, partials)

    def count_in(self, unit: float) -> None:
        """Make the ``roots`` of the main predictor multiples of this unit. Priors and reported values do not change."""
        for name in (factor.name for factor in self.factors if not factor.predictor):
            self.basis[name], self.sds[name] = self.basis[name] * unit, self.sds[name] / unit

    def root_entries(self, factor: str, values: Mapping[str, Any], sds: Any) -> dict[tuple[int, int], Any]:
        """The entries of a factor's root that are not zero, from that factor's ``sds`` and values of any kind."""
        entries = {}
        for columns, spreads, partials in self._blocks[factor]:
            for j, row in enumerate(columns):
                unexplained = values[spreads[j]] * sds[row]
                for i in range(j):
                    partial = values[partials[i, j]]
                    entries[row, columns[i]] = unexplained * partial
                    unexplained = unexplained * ((1 - partial) * (1 + partial)) ** 0.5
                entries[row, row] = unexplained
        return entries

    def entries(self, values: Mapping[str, Any]) -> dict[tuple[str, int, int], Any]:
        """``root_entries`` by factor, row and column, in the order of the sampled parameters and without the sds."""
        return {
            (name, *place): entry
            for name in self._blocks
            for place, entry in self.root_entries(name, values, [1.0] * len(self.sds[name])).items()
        }

    def free_entries(self) -> list[tuple[str, int, int]]:
        """The factor, row and column of each entry of the roots that the sampled parameters move."""
        return [
            (name, row, column)
            for name, blocks in self._blocks.items()
            for block in blocks
            for j, row in enumerate(block.columns)
            for column in block.columns[: j + 1]
        ]

    def roots(self, values: Points) -> dict[str, np.ndarray]:
        """By factor, with shape (points, effects, effects)."""
        roots = {}
        for name, sds in self.sds.items():
            roots[name] = np.zeros((len(values["free"]), len(sds), len(sds)))
            for (row, column), entry in self.root_entries(name, values, sds).items():
                roots[name][:, row, column] = entry
        return roots

    def covariances(self, values: Points) -> dict[str, np.ndarray]:
        """By factor, the covariance of the effects in the user's units."""
        scaled = {name: self.basis[name] @ root for name, root in self.roots(values).items()}
        return {name: root @ root.transpose(0, 2, 1) for name, root in scaled.items()}

    def reported(self, values: Points) -> Points:
        """The spreads and correlations, at zero in every column."""
        found: Points = {}
        covariances = self.covariances(values)
        for factor in self.factors:
            covariance = covariances[factor.name]
            taus = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
            found |= {factor.spread_name(column): taus[:, column] for column in range(len(factor.effects))}
            for i, j in (pair for block in factor.blocks for pair in combinations(block, 2)):
                product = taus[:, i] * taus[:, j]
                found[rho_name(factor, i, j)] = covariance[:, i, j] / np.where(product > 0, product, np.inf)
        return found

    def from_roots(self, roots: Mapping[str, np.ndarray]) -> Points:
        """The sampled parameters, from lower-triangular roots whose diagonals may have either sign or be zero."""
        values = {}
        for name, blocks in self._blocks.items():
            root = roots[name] * np.where(np.diagonal(roots[name], axis1=1, axis2=2) < 0, -1, 1)[:, None]
            for columns, spreads, partials in blocks:
                for j, row in enumerate(columns):
                    values[spreads[j]] = np.linalg.norm(root[:, row], axis=1) / self.sds[name][row]
                    for i in range(j):
                        rest = np.linalg.norm(root[:, row, list(columns[i:])], axis=1)
                        values[partials[i, j]] = root[:, row, columns[i]] / np.where(rest > 0, rest, np.inf)
        return values

    def from_reported(self, reported: Mapping[str, Any]) -> Points:
        """The sampled parameters, from numbers for one point or from arrays for many."""
        roots = {}
        for factor in self.factors:
            taus = np.column_stack([reported[factor.spread_name(column)] for column in range(len(factor.effects))])
            correlation = np.tile(np.eye(taus.shape[1]), (len(taus), 1, 1))
            for i, j in (pair for block in factor.blocks for pair in combinations(block, 2)):
                correlation[:, i, j] = correlation[:, j, i] = reported[rho_name(factor, i, j)]
            if np.linalg.eigvalsh(correlation).min() <= 0:
                raise ValueError(f"The correlations given for {factor.name!r} cannot all hold at once.")
            root = np.linalg.solve(self.basis[factor.name], taus[:, :, None] * np.linalg.cholesky(correlation))
            # Block by block, since a spread of zero leaves the factorisation free to mix columns.
            roots[factor.name] = np.zeros_like(root)
            for block in factor.blocks:
                own = (slice(None), *np.ix_(block, block))
                roots[factor.name][own] = np.linalg.qr(root[own].transpose(0, 2, 1), mode="r").transpose(0, 2, 1)
        return self.from_roots(roots)

    def guess(self, size: float, known: Mapping[str, np.ndarray] | None = None) -> dict[str, float]:
        """A start for every spread and sampled parameter, with each spread at ``size`` per sd of its column.

        Some factors may have a ``known`` root, in the user's units.
        """
        roots = {name: size * np.eye(len(sds)) for name, sds in self.sds.items()}
        roots |= {name: np.linalg.solve(self.basis[name], root) for name, root in (known or {}).items()}
        values = self.from_roots({name: root[None] for name, root in roots.items()})
        values |= self.reported(values | {"free": np.empty((1, 0))})
        return {name: float(value[0]) for name, value in values.items()}


class NamedNormal(CorrelatedNormal):
    """The one or two effects of a classic model, whose spreads and "rho" are sampled just as they are reported.

    ``sizes`` has a typical value of each spread, by name, and ``sigma`` one of the rows' sd.

    Attributes:
        log_flat_volume: With no pooling, what raises a group's very wide normal density to a flat one.
    """

    def __init__(self, sizes: Mapping[str, float], sigma: float, priors: Mapping[str, Prior], pooling: Pooling) -> None:
        super().__init__((), 1.0, {})
        self.spreads, self.pooling, typical = list(sizes), pooling, np.array([*sizes.values()])
        self.sampled = {name: priors[name] for name in (*sizes, "rho") if name in priors}
        self.basis[GROUP] = np.diag(typical / sigma)
        self.sds[GROUP] = sigma / typical if pooling.has_centre else np.full(len(sizes), sigma)
        self.log_flat_volume = 0.0 if pooling.has_centre else np.log(np.sqrt(2 * np.pi) * FLAT_SPREAD * typical).sum()
        if "rho" in priors:
            self._blocks[GROUP] = [_Block((0, 1), self.spreads, {(0, 1): "rho"})]
        else:
            self._blocks[GROUP] = [_Block((i,), [name], {}) for i, name in enumerate(sizes) if name in priors]

    def root_entries(self, factor: str, values: Mapping[str, Any], sds: Any) -> dict[tuple[int, int], Any]:
        if not self.pooling.has_spread:
            spread = np.float64(0 if self.pooling.has_centre else FLAT_SPREAD)
            return {(i, i): spread * sds[i] for i in range(len(sds))}
        entries = super().root_entries(factor, values, sds)
        if "1-rho" in values:
            # This keeps its digits where rho rounds to one. It is measured from the prior's upper end.
            gap = values["1-rho"] + (1 - self.sampled["rho"].support[1])
            entries[1, 1] = values[self.spreads[1]] * sds[1] * (gap * (1 + values["rho"])) ** 0.5
        return entries

    def reported(self, values: Points) -> Points:
        """Those that the model lacks are zero."""
        return {name: values.get(name, np.zeros(len(values["free"]))) for name in (*self.spreads, "rho")}

    def from_roots(self, roots: Mapping[str, np.ndarray]) -> Points:
        values = super().from_roots(roots)
        return values | ({"rho": values["rho"] * (values[self.spreads[0]] > 0)} if "rho" in values else {})

    def from_reported(self, reported: Mapping[str, Any]) -> Points:
        return {name: np.atleast_1d(np.asarray(reported[name], float)) for name in self.sampled}


def _correlation_prior(names: list[str], given: Mapping[str, Prior]) -> Prior:
    """The one prior on a term's correlations."""
    chosen = {given[name] for name in names if name in given}
    if len(names) > 1 and (len(chosen) > 1 or not all(isinstance(prior, LKJ) for prior in chosen)):
        raise ValueError(
            f"The correlations of a term with three or more columns share one LKJ prior, such as "
            f'priors={{"{names[0]}": hm.priors.LKJ(2)}}.'
        )
    return chosen.pop() if chosen else LKJ(1)
