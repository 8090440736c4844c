"""How much the answer owes to the prior on the spread."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hiermodels import priors
from hiermodels.formatting import WIDTH, as_text
from hiermodels.inference import ladder
from hiermodels.inference.grid import AdaptiveGrid
from hiermodels.inference.points import Draws
from hiermodels.maths import arrays
from hiermodels.parameters import UNIT, Parameters, Points, rounded
from hiermodels.questions import drawing, means, tables
from hiermodels.questions.averages import Average
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

MATERIAL_CHANGE = 0.25
# The other priors' results are found to this share of an interval's width, which saves most of the time.
TOLERANCE = 1e-3
# The effective share of the draws that reweighting to another prior must leave. It is less where a refit
# would have to sample the effects too.
LEAST_OVERLAP, LEAST_COSTLY_OVERLAP = 0.75, 0.25
COSTLY_TERMS = 5000
# A rough look, from draws, settles the matter if it finds a change below this.
CLEARLY_SMALL = 0.15

type Priors = Mapping[str, priors.Prior]


@dataclass(frozen=True)
class Sensitivity:
    """What ``posterior.sensitivity()`` returns: headline results under several priors.

    Attributes
    ----------
    table : DataFrame
        By parameter and prior: ``median``, ``lower`` and ``upper``.
    prior_driven : bool
        Whether the choice among the priors matters.
    statement : str
        A sentence that says so.

    Examples
    --------
    >>> hm.examples.rat_tumors().exact().sensitivity().prior_driven
    False
    """

    table: pd.DataFrame
    prior_driven: bool
    statement: str

    def __repr__(self) -> str:
        return f"{as_text(self.table)}\n\n{textwrap.fill(self.statement, WIDTH)}"


class Change(NamedTuple):
    """The largest move of a limit from one prior to another, as a share of the narrowest interval."""

    centre: float
    new_group: float


def _weights(parameters: Parameters, values: Points, sampled: Priors) -> np.ndarray:
    """What turns draws under the model's priors on its sampled parameters into draws under these.

    They may name a population of rates in another way, such as by mu and tau for alpha and beta. Between the logs and
    logits of any two such ways the Jacobian is constant, so the densities are compared there.
    """

    def log_density(name: str, prior: priors.Prior) -> np.ndarray:
        x, is_share = values[name], parameters.ranges[name] == UNIT
        rest = values.get(f"1-{name}", 1 - x if is_share else x)
        is_renamed = (name in sampled) != (name in parameters.sampled)
        return prior.log_density(x, rest) + (np.log(x * rest if is_share else x) if is_renamed else 0)

    log_ratio = np.zeros(len(values["free"]))
    for sign, own, other in (1, sampled, parameters.sampled), (-1, parameters.sampled, sampled):
        log_ratio += sign * sum(log_density(name, prior) for name, prior in own.items() if prior != other.get(name))
    return special.softmax(log_ratio)


def _draws(solution: Solution) -> np.ndarray | None:
    """Unconstrained draws from a fit, or from a grid that would be slow to make again."""
    source, parameters = solution.source, solution.parameters
    if isinstance(source, Draws):
        return source.u
    if isinstance(source, AdaptiveGrid) and solution.integrator.cost > COSTLY_TERMS:
        points = source.resample(40_000, solution.rng("other priors"))
        return np.hstack([parameters.unconstrain(points), points["free"]])
    return None


def under(solution: Solution, given: Priors) -> Solution:
    """The posterior under other priors. Draws that suit it are resampled, which saves a refit."""
    hierarchy, own = solution.revise(priors=given), solution.parameters
    other = hierarchy.parameters
    changed = {name: prior for name, prior in other.priors.items() if prior != own.priors.get(name)}
    if other.supports == own.supports and set(changed) <= set(own.sampled) and (u := _draws(solution)) is not None:
        weights = _weights(own, own.constrain(u), other.sampled)
        if len(u) * (weights @ weights) < 1 / (LEAST_COSTLY_OVERLAP if own.whitened else LEAST_OVERLAP):
            order = np.argsort(weights, kind="stable")
            chosen = order[arrays.systematic_sample(weights[order], len(u))]
            # Whitened coordinates mean something only to the integrator that defined them.
            if own.whitened:
                return solution.related(solution.hierarchy, Draws(solution.integrator, u[chosen]))
            return solution.related(hierarchy, Draws(hierarchy.integrator, u[chosen]))
    return solution.related(hierarchy)


def _choices(solution: Solution) -> list[Priors]:
    """They are at least as wide as the spread that was found, since a prior that the data refute is no rival."""
    sizes = {name: solution.hierarchy.typical(name) for name in solution.hierarchy.spread_priors}
    # Only a link's scale has no outcome's sd to go by.
    for name in () if solution.layout.link.is_identity or not solution.parameters.whitened else sizes:
        sizes[name] = max(sizes[name], float(np.median(solution.drawn()[name])))
    return [
        {name: priors.HalfNormal(rounded(size / 2)) for name, size in sizes.items()},
        {name: priors.HalfNormal(rounded(2 * size)) for name, size in sizes.items()},
        {name: priors.HalfStudentT(5, rounded(size)) for name, size in sizes.items()},
    ]


def _given(solution: Solution, choice: Priors) -> Priors:
    """A prior on tau takes the place of any on alpha and beta, which leaves mu to its default, or to a cure."""
    given = solution.hierarchy.replacing(choice)
    return given if set(choice) <= set(solution.parameters.sampled) else solution.revise(priors=given).cured_priors()


def _alternatives(solution: Solution) -> dict[str, Solution]:
    found = {}
    for choice in _choices(solution):
        other = under(solution, _given(solution, choice))
        other.source.tolerance = max(other.source.tolerance, TOLERANCE)
        also = [
            f"; {name} ~ {prior}"
            for name, prior in other.parameters.priors.items()
            if name not in choice and prior != solution.parameters.priors.get(name)
        ]
        found[f"tau ~ {', '.join(map(str, choice.values()))}{''.join(also)}"] = other
    return found


def _centres(parameters: Parameters) -> list[str]:
    return list(parameters.centres or parameters.coefficients)


def _of_new_group(solution: Solution) -> dict[str, Average]:
    """A new group's mean time or amount is judged by its effect alone, since exp makes a small change look large."""
    is_multiplied = solution.layout.link.is_exponential and not solution.layout.counts_events
    found = means.of_new_group(solution, {})[0]
    return {name: own for name, own in found.items() if not (name == "theta" and is_multiplied)}


def _change(solution: Solution, limits: np.ndarray) -> Change:
    """From limits with shape (priors, quantities, 2), in which the centres come before the new group."""
    with np.errstate(all="ignore"):
        moves = np.ptp(limits, axis=0).max(axis=1) / np.diff(limits)[..., 0].min(axis=0)
    return Change(*(float(np.nanmax(own, initial=0)) for own in np.split(moves, [len(_centres(solution.parameters))])))


def _under_each_prior(solution: Solution) -> dict[str, Solution]:
    return {"this model's": solution} | solution.cached("alternatives", lambda: _alternatives(solution))


def _headline(solution: Solution, names: list[str], probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    """These parameters and a new group."""
    new = means.new_group(solution, {}, probs, scale).rename("new {}".format)
    return pd.concat([tables.population(solution, probs, scale, names), new]).iloc[:, :3]


def _full_change(solution: Solution, probs: np.ndarray) -> Change:
    names = _centres(solution.parameters)
    rows = [*names, *map("new {}".format, _of_new_group(solution))]
    found = [_headline(each, names, probs, None) for each in _under_each_prior(solution).values()]
    return _change(solution, np.array([table.loc[rows, ["lower", "upper"]] for table in found]))


def _share(change: float) -> str:
    return f"{change:.0%} of" if change < 2 else f"{change:.2g} times"


def sensitivity(solution: Solution, probs: np.ndarray, scale: Scale) -> Sensitivity:
    solution.require_spread("Prior sensitivity")
    solution.require_uncertainty("Prior sensitivity")
    names = [*_centres(solution.parameters), *solution.parameters.spreads]
    found = {prior: _headline(each, names, probs, scale) for prior, each in _under_each_prior(solution).items()}
    table = pd.concat(found, names=["prior"]).swaplevel()
    table, change = table.loc[table.index.unique("parameter")], _full_change(solution, probs)
    is_driven = max(change) > MATERIAL_CHANGE
    verdict = "drives the answer, so choose it with care" if is_driven else "makes little difference"
    statement = (
        f"The prior on the spread {verdict}: under other reasonable priors, a limit moves by up to "
        f"{_share(change.new_group)} the interval's width for a new group, and {_share(change.centre)} it for "
        f"{_centre_words(solution)}."
    )
    return Sensitivity(table, is_driven, statement)


def _centre_words(solution: Solution) -> str:
    return "the centre" if solution.parameters.centres else "the coefficients"


def _is_clearly_small(solution: Solution) -> bool:
    """Whether reweighted draws can show the change, and show it to be small."""
    parameters, points, weights = solution.parameters, solution.drawn(), []
    for choice in ({}, *_choices(solution)):
        sampled = dict(parameters.sampled) | dict(choice)
        if len(sampled) > len(parameters.sampled):
            sampled = dict(solution.revise(priors=_given(solution, choice)).parameters.sampled)
        # No weights can move draws to where the model's own prior allows none.
        replaced = [name for name, prior in parameters.sampled.items() if prior != sampled.get(name)]
        if any(parameters.supports[name] != parameters.ranges[name] for name in replaced):
            return False
        weights.append(_weights(parameters, points, sampled))
        if not len(weights[-1]) * (weights[-1] @ weights[-1]) < 2:
            return False
    draws = [solution.integrator.parameter(name, points) for name in _centres(parameters)]
    draws += [drawing.draw(solution, own, points)[:, 0] for own in _of_new_group(solution).values()]
    probs = ladder.interval(0.95)[[0, -1]]
    limits = [[arrays.weighted_quantiles(x, each, probs) for x in draws] for each in weights]
    return max(_change(solution, np.array(limits))) < CLEARLY_SMALL


def caution(solution: Solution) -> str | None:
    """A warning if ``sensitivity().prior_driven``. It needs no refits where the prior clearly makes no difference."""

    def measure() -> Change:
        with np.errstate(all="ignore"):
            if _is_clearly_small(solution):
                return Change(0, 0)
        return _full_change(solution, ladder.interval(0.95))

    if (
        not solution.hierarchy.pooling.has_spread
        or max(change := solution.cached("change", measure)) <= MATERIAL_CHANGE
    ):
        return None
    reason = "because other reasonable priors on the spread give clearly different intervals"
    if change.centre > MATERIAL_CHANGE:
        return f"The prior drives the answer, {reason}. See sensitivity()."
    return (
        f"The prior drives the answer for a new group, {reason}. It matters less to {_centre_words(solution)}, "
        f"where a limit moves by up to {_share(change.centre)} the interval's width. See sensitivity()."
    )
