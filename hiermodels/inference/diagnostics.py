"""Checks that draws can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

# The sd of the error in the log density, past which it could move a posterior mean by a tenth of its sd.
LARGEST_QUADRATURE_ERROR = 0.1
LARGEST_RHAT = 1.01
LEAST_ESS = 400
LEAST_BFMI = 0.3

GRID, IMPORTANCE = "Draws from the grid", "Importance resampling"


@dataclass(frozen=True)
class Diagnostics:
    """The checks of a fit's draws. Print it for the ``advice``.

    Attributes
    ----------
    rhat, ess_bulk, ess_tail : dict
        R-hat and the effective sample sizes, by hyperparameter.
    divergences, max_depth_hits : int
        How many draws diverged, and how many reached the maximum tree depth.
    bfmi : list of float
        Each chain's energy statistic.
    attempts : list of dict
        The settings and the problems of every run of NUTS, in order. It is empty if there was none.
    errors : dict
        The numerical errors that were measured in the density, such as that of quadrature.
    modes : int
        How many separate modes the scan of the density found.
    missed : list of str
        The parts of the posterior that are known to exist, and that the draws do not cover.
    drawn_by : str
        The method that stood in for NUTS, if one did.

    Examples
    --------
    >>> hm.examples.eight_schools().fit(seed=1).diagnostics.divergences
    0
    """

    rhat: dict[str, float]
    ess_bulk: dict[str, float]
    ess_tail: dict[str, float]
    divergences: int
    max_depth_hits: int
    bfmi: list[float]
    attempts: list[dict[str, Any]] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    modes: int = 1
    missed: list[str] = field(default_factory=list)
    drawn_by: str = ""

    @property
    def problems(self) -> list[str]:
        """Each failed check, in words.

        Examples
        --------
        >>> hm.examples.eight_schools().fit(seed=1).diagnostics.problems
        []
        """
        found = [f"the draws miss {region}" for region in self.missed]
        if self.errors.get("quadrature", 0) > LARGEST_QUADRATURE_ERROR:
            found.append("the nodes of the quadrature miss part of some group's effect, which may have two modes")
        if self.divergences:
            found.append(f"{self.divergences} draws diverged, so part of the posterior may have been missed")
        if unmixed := [name for name, value in self.rhat.items() if not value <= LARGEST_RHAT]:
            found.append(f"the chains disagree on {', '.join(unmixed)} (R-hat above {LARGEST_RHAT})")
        for kind, sizes in {"bulk": self.ess_bulk, "tail": self.ess_tail}.items():
            if few := [name for name, value in sizes.items() if not value >= LEAST_ESS]:
                found.append(f"there are too few independent draws of {', '.join(few)} ({kind} ESS below {LEAST_ESS})")
        if self.max_depth_hits:
            found.append(f"{self.max_depth_hits} draws reached the maximum tree depth")
        if not all(value >= LEAST_BFMI for value in self.bfmi):
            found.append(f"a chain explored the tails poorly (E-BFMI below {LEAST_BFMI})")
        return found

    @property
    def ok(self) -> bool:
        """Whether every check passed.

        Examples
        --------
        >>> hm.examples.eight_schools().fit(seed=1).diagnostics.ok
        True
        """
        return not self.problems

    @property
    def sampler(self) -> str:
        """Where the draws came from.

        Examples
        --------
        >>> hm.examples.eight_schools().fit(seed=1).diagnostics.sampler
        'NUTS'
        """
        return self.drawn_by or ("NUTS" if self.rhat else "Direct draws")

    @property
    def reruns(self) -> int:
        """The number of runs after the first.

        Examples
        --------
        >>> hm.examples.eight_schools().fit(seed=1, target_accept=0.9).diagnostics.reruns
        0
        """
        return max(len(self.attempts) - 1, 0)

    @property
    def advice(self) -> str:
        """The verdict in words, with what to do if a check failed.

        Examples
        --------
        >>> hm.examples.eight_schools().fit(seed=1).diagnostics.advice
        'The sampler converged: no divergences, ...'
        """
        if not any(self.errors.values()):
            return self._verdict()
        measured = ", ".join(f"{name} {error:.2g}" for name, error in self.errors.items())
        return f"{self._verdict()} Measured numerical error: {measured}."

    def _verdict(self) -> str:
        if not self.ok:
            return f"Do not rely on this fit: {'; '.join(self.problems)}. {self._cure()}"
        if not self.rhat:
            return "The posterior has a closed form, so the draws are exact and independent."
        measures = (
            f"R-hat at most {max(self.rhat.values()):.3f}, bulk ESS at least {min(self.ess_bulk.values()):,.0f}, "
            f"tail ESS at least {min(self.ess_tail.values()):,.0f}"
        )
        if self.drawn_by:
            return f"{self._why_not_nuts()} They pass their checks: {measures}."
        passed = f"The sampler converged: no divergences, {measures}."
        if self.reruns:
            last, thin = self.attempts[-1], self.attempts[-1].get("thin", 1)
            how = f"{thin} times as long, and thinned" if thin > 1 else f"with target_accept={last['target_accept']}"
            return f"{passed} It took {len(self.attempts)} runs, the last {how}."
        return passed

    def _cure(self) -> str:
        if self.drawn_by:
            return "Use more draws."
        if self.modes > 1:
            return (
                f"The posterior has {self.modes} separate modes, which NUTS could not cross between. Look for a group "
                "that is far from the rest, or use a prior on the spread that says which mode is plausible."
            )
        return (
            "Use more draws, a higher target_accept or a more informative prior on the spread, or take the exact "
            "solution, which needs no sampler."
        )

    def _why_not_nuts(self) -> str:
        origin = "the exact grid" if self.drawn_by == GRID else "importance resampling"
        if self.modes > 1:
            return (
                f"The posterior has {self.modes} separate modes, which NUTS cannot be trusted to cross between, so the "
                f"draws come from {origin}. A group that is far from the rest often causes this: see outliers()."
            )
        return f"NUTS failed its checks, so the draws come from {origin}."

    @property
    def table(self) -> pd.DataFrame:
        """``rhat``, ``ess_bulk`` and ``ess_tail`` as a DataFrame, with a row for each hyperparameter.

        Examples
        --------
        >>> list(hm.examples.eight_schools().fit(seed=1).diagnostics.table)
        ['rhat', 'ess_bulk', 'ess_tail']
        """
        columns = {"rhat": self.rhat, "ess_bulk": self.ess_bulk, "ess_tail": self.ess_tail}
        return pd.DataFrame(columns).rename_axis("parameter")

    def __repr__(self) -> str:
        return self.advice


def diagnose(draws: Mapping[str, np.ndarray], statistics: Mapping[str, np.ndarray]) -> Diagnostics:
    """From draws and sampler statistics, each with shape (chains, draws). Independent draws have no statistics."""
    from arviz_stats.base import array_stats

    stacked = np.array(list(draws.values()))
    # ArviZ wants two chains for R-hat, so a lone one is cut in two.
    compared = stacked if stacked.shape[1] > 1 else stacked[..., : stacked.shape[2] // 2 * 2].reshape(len(draws), 2, -1)
    with np.errstate(all="ignore"):
        measures = (
            array_stats.rhat(compared, method="rank"),
            array_stats.ess(stacked, method="bulk"),
            array_stats.ess(stacked, method="tail", prob=(0.05, 0.95)),
        )
        rhat, bulk, tail = (dict(zip(draws, values.tolist(), strict=True)) for values in measures)
        if not statistics:
            return Diagnostics(rhat, bulk, tail, 0, 0, [])
        bfmi = np.ravel(array_stats.bfmi(statistics["energy"])).tolist()
    divergences, depth = (int(statistics[name].sum()) for name in ("diverging", "maxdepth_reached"))
    return Diagnostics(rhat, bulk, tail, divergences, depth, bfmi)
