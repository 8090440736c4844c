"""Which groups are high, which is highest, and how two of them differ."""

import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.errors import DataError, check_choice, check_whole
from hiermodels.families.hierarchy import Points, take
from hiermodels.maths import arrays
from hiermodels.posterior import ladder, tables
from hiermodels.posterior import scale as scales
from hiermodels.posterior.scale import Scale
from hiermodels.progress import Progress

if TYPE_CHECKING:
    from hiermodels.posterior.base import Posterior

CONTRAST_DRAWS = 40_000
FEWEST_RANK_DRAWS = 400
MOST_RANK_DRAWS = 20_000
# Ranks take as many draws as fit in this many values, and past that go in batches.
RANKS_HELD = 16_000_000
LEAST_BATCH = 80


def _threshold(threshold: Any) -> float | None:
    """The number, or None for the population's centre."""
    if threshold is None or (isinstance(threshold, str) and threshold in ("centre", "center", "mu")):
        return None
    if isinstance(threshold, bool) or not (isinstance(threshold, numbers.Real) and np.isfinite(float(threshold))):
        raise ValueError(f"threshold must be a finite number or 'centre', not {threshold!r}.")
    return float(threshold)


def exceedance(
    self: "Posterior",
    threshold: float | str | None = None,
    parameter: str | None = None,
    *,
    adjusted: bool = False,
    below: bool = False,
    time: Any = None,
    scale: Scale = None,
) -> pd.DataFrame:
    """The ``probability`` that each group's effect is above ``threshold`` (or ``below`` it).

    ``fdr`` is the expected share of false flags if this group and all more probable ones are flagged. The threshold
    "centre" (the default) is the population's centre. With ``adjusted``, each group is compared with its own expected
    value given its covariates, and a number is a margin over that on the link scale. For growth the default is the
    slope; ``time`` asks about the level at that time.
    """
    hierarchy, (stats, codes) = self.hierarchy, self.hierarchy.distinct
    functional, count = hierarchy.functional(parameter, time), len(stats["design"])
    scales.check(scale, hierarchy)
    number = _threshold(threshold)
    if number is None or adjusted:
        self.require_spread("A comparison with the centre")
        margin = 0.0 if number is None else scales.unshown(number, scale if hierarchy.link_name == "identity" else None)

        def chance(points: Points, rows: np.ndarray) -> np.ndarray:
            own = take(stats, rows)
            reference = own["design"] if adjusted else np.tile(hierarchy.design.row({}), (len(rows), 1))
            return hierarchy.side_of_centre(points, own, functional, reference, margin, below)

        probability = ladder.average(self.source, count, chance)
    else:
        effect_type = hierarchy.effect_type
        value, ends = scales.unshown(number, scale), effect_type.unlink(np.array([-np.inf, np.inf]))
        if not ends[0] <= value <= ends[1]:
            lowest, highest = scales.shown(ends, scale)
            raise ValueError(
                f"The effect lies between {lowest:g} and {highest:g}, so {number:g} is no threshold for it. "
                "For a threshold in percent, add scale=100."
            )
        with np.errstate(divide="ignore"):
            cut = effect_type.link(np.array(value))
        probability = ladder.probability(
            self.source,
            count,
            lambda points, rows: hierarchy.effect(points, take(stats, rows), functional),
            lambda effect, _: effect.link_cdf(cut) if below else 1 - effect.link_cdf(cut),
        )
    probability = np.clip(probability, 0, 1)[codes]
    misses = np.sort(1 - probability)
    flagged = np.searchsorted(misses, 1 - probability, side="right")
    return pd.DataFrame(
        {"probability": probability, "fdr": np.cumsum(misses)[flagged - 1] / flagged}, index=self.labels
    )


class _Ranking(NamedTuple):
    quantiles: np.ndarray
    highest: np.ndarray
    lowest: np.ndarray
    top: np.ndarray
    loss: dict[str, np.ndarray]


def _rank(self: "Posterior", functional: np.ndarray, probs: np.ndarray, top: int, adjusted: bool) -> _Ranking:
    """Joint draws of all groups, a few at a time. Past the memory limit, quantiles are averaged over batches."""
    hierarchy, count = self.hierarchy, len(self.labels)
    batch = int(np.clip(RANKS_HELD // count, LEAST_BATCH, MOST_RANK_DRAWS))
    batches = -(-FEWEST_RANK_DRAWS // batch)
    points, held = self.source.draw(batch * batches, self.rng("ranks")), np.empty((batch, count), np.int32)

    def rank_draws(draws: np.ndarray) -> np.ndarray:
        rng, part = self.rng("ranks", 1 + int(draws[0])), take(points, draws)
        values = hierarchy.draw_effects(part, hierarchy.stats, rng) @ functional
        if adjusted:
            values = hierarchy.effect_type.link(values) - hierarchy.centre(part, hierarchy.stats, functional)
        order = np.argsort(-values, axis=1)
        ordered = np.take_along_axis(values, order, axis=1)
        tied = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
        order[tied] = np.lexsort((rng.random((tied.sum(), count)), -values[tied]))
        held[(draws // batches)[:, None], order] = np.arange(1, count + 1)
        tallies = [np.bincount(ends.ravel(), minlength=count) for ends in (order[:, 0], order[:, -1], order[:, :top])]
        return np.array([*tallies, (ordered[:, :1] - values).sum(axis=0), (values - ordered[:, -1:]).sum(axis=0)])

    totals, quantiles = np.zeros((5, count)), np.zeros((len(probs), count))
    with Progress("Ranking") as progress:
        for first in range(batches):
            parts = [np.arange(first, batch * batches, batches)[part] for part in arrays.chunks(batch, count)]
            for done, tallies in enumerate(arrays.threaded(rank_draws, parts)):
                totals += tallies
                progress.update((first + done / len(parts)) / batches)
            pieces = arrays.threaded(
                lambda part: np.quantile(held[:, part], probs, axis=0, method="weibull"), arrays.chunks(count, batch)
            )
            quantiles += np.hstack(list(pieces)) / batches
    highest, lowest, among_top, short, over = totals / (batch * batches)
    return _Ranking(
        np.round(quantiles).astype(np.int64), highest, lowest, among_top, {"highest": short, "lowest": over}
    )


def _ranking(self: "Posterior", functional: np.ndarray, prob: float, top: int, adjusted: bool) -> _Ranking:
    probs = ladder.interval(prob)
    return self.cached(
        ("ranks", *functional, prob, top, adjusted), lambda: _rank(self, functional, probs, top, adjusted)
    )


def ranks(
    self: "Posterior",
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    top: int | None = None,
    adjusted: bool = False,
    time: Any = None,
) -> pd.DataFrame:
    """Each group's rank (1 is highest), with an interval and the probabilities of being highest and lowest.

    ``top=k`` adds ``p_top``, the probability of being among the k highest. ``adjusted`` ranks each group's distance from
    its own expected value given its covariates. For growth the default is the slope.
    """
    check_whole("top", 1 if top is None else top)
    if adjusted:
        self.require_spread("An adjusted rank")
    ranking = _ranking(self, self.hierarchy.functional(parameter, time), prob, top or 1, adjusted)
    lower, median, upper = ranking.quantiles
    columns = {
        "median": median,
        "lower": lower,
        "upper": upper,
        "p_highest": ranking.highest,
        "p_lowest": ranking.lowest,
    }
    return pd.DataFrame(columns | ({"p_top": ranking.top} if top else {}), index=self.labels)


def expected_loss(
    self: "Posterior", best: str = "highest", parameter: str | None = None, *, time: Any = None, scale: Scale = None
) -> pd.Series:
    """How far each group's effect is expected to fall short of the ``best`` one, "highest" or "lowest"."""
    check_choice("best", best, ("highest", "lowest"))
    scales.check(scale, self.hierarchy)
    if scale == "exp":
        raise ValueError("An expected loss is a mean, which does not carry over to the exp scale. Leave scale out.")
    functional = self.hierarchy.functional(parameter, time)
    has_mean = self.hierarchy.effect_moments(self.hierarchy.stats, functional)[0] | self.is_fixed
    # The best effect has a mean if every effect has, or if it is the lowest of rates, which stop at zero.
    exists = has_mean if best == "lowest" and self.hierarchy.counts else has_mean.all()
    loss = scales.shown(_ranking(self, functional, 0.95, 1, False).loss[best], scale)
    return pd.Series(np.where(exists, loss, np.nan), index=self.labels, name="expected_loss")


def contrast(
    self: "Posterior",
    a: Any,
    b: Any,
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    covariate: str | None = None,
    time: Any = None,
    scale: Scale = None,
) -> pd.DataFrame:
    """Rows ``difference`` (a − b) and ``ratio`` (a / b), with the ``probability`` that a > b.

    ``a`` and ``b`` are labels or, with ``covariate``, two of its values, whose population centres are compared. For
    growth the default is the slope; ``time`` compares the levels at that time.
    """
    hierarchy, probs, rng = self.hierarchy, ladder.interval(prob), self.rng("contrast")
    functional = hierarchy.functional(parameter, time)
    scales.check(scale, hierarchy)
    points = self.source.draw(CONTRAST_DRAWS, rng)
    if covariate is None:
        positions = self.locate([a, b])
        if positions[0] == positions[1]:
            raise DataError(f"A contrast needs two different groups, not {str(a)!r} twice.")
        stats = take(hierarchy.stats, positions)
        values = hierarchy.draw_effects(points, stats, rng) @ functional
        inverse = hierarchy.reciprocal_moments(take(stats, [1]))
    else:
        stats = hierarchy.unseen(np.vstack([hierarchy.design.row({covariate: level}) for level in (a, b)]))
        values, inverse = hierarchy.effect_type.unlink(hierarchy.centre(points, stats, functional)), (False, False)
    exists = hierarchy.effect_moments(stats, functional).all(axis=1) | self.is_fixed
    first, second = scales.shown(values, scale).T
    exists &= scale != "exp"
    with np.errstate(all="ignore"):
        ratio = np.nan_to_num(first / second, nan=1)
    table = tables.frame(
        {
            "difference": ladder.of_draws(first - second, probs, exists),
            "ratio": ladder.of_draws(ratio, probs, exists & inverse),
        },
        "contrast",
    )
    return table.assign(probability=np.mean(values[:, 0] > values[:, 1]))
