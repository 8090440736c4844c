"""How much the answer owes to the prior on the spread."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hiermodels import priors
from hiermodels.formatting import WIDTH, as_text
from hiermodels.inference import ladder
from hiermodels.inference.grid import AdaptiveGrid
from hiermodels.inference.points import Draws
from hiermodels.maths import arrays
from hiermodels.parameters import Parameters, Points, rounded
from hiermodels.questions import drawing, means, tables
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


def _weights(parameters: Parameters, values: Points, changed: Priors) -> np.ndarray:
    """What turns draws under the model's priors into draws under these priors on some sampled parameters."""
    log_ratio = np.zeros(len(values["free"]))
    for name, prior in changed.items():
        at = values[name], values.get(f"1-{name}", values[name])
        log_ratio += prior.log_density(*at) - parameters.sampled[name].log_density(*at)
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
        weights = _weights(own, own.constrain(u), changed)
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


def _alternatives(solution: Solution) -> dict[str, Solution]:
    found = {}
    for choice in _choices(solution):
        # A prior on tau takes the place of any on alpha and beta, which leaves mu to its default, or to a cure.
        given = solution.hierarchy.replacing(choice)
        if not set(choice) <= set(solution.parameters.sampled):
            given = solution.revise(priors=given).cured_priors()
        other = under(solution, given)
        other.source.tolerance = max(other.source.tolerance, TOLERANCE)
        also = [
            f"; {name} ~ {prior}"
            for name, prior in other.parameters.priors.items()
            if name not in choice and prior != solution.parameters.priors.get(name)
        ]
        found[f"tau ~ {', '.join(map(str, choice.values()))}{''.join(also)}"] = other
    return found


def _headline_names(parameters: Parameters) -> list[str]:
    return list(parameters.centres or parameters.coefficients)


def _is_multiplied(solution: Solution) -> bool:
    """A new group's mean time or amount is then judged by its effect, since exp makes a small change look large."""
    return solution.layout.link.is_exponential and not solution.layout.counts_events


def _change(limits: np.ndarray) -> float:
    """From limits with shape (priors, quantities, 2): the largest move, as a share of the narrowest interval."""
    with np.errstate(all="ignore"):
        return float(np.nanmax(np.ptp(limits, axis=0).max(axis=1) / np.diff(limits)[..., 0].min(axis=0), initial=0))


def _under_each_prior(solution: Solution) -> dict[str, Solution]:
    return {"this model's": solution} | solution.cached("alternatives", lambda: _alternatives(solution))


def _headline(solution: Solution, names: list[str], probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    """These parameters and a new group."""
    new = means.new_group(solution, {}, probs, scale).rename("new {}".format)
    return pd.concat([tables.population(solution, probs, scale, names), new]).iloc[:, :3]


def _full_change(solution: Solution, probs: np.ndarray) -> float:
    names, left_out = _headline_names(solution.parameters), ["new theta"] * _is_multiplied(solution)
    found = [_headline(each, names, probs, None).drop(left_out) for each in _under_each_prior(solution).values()]
    return _change(np.array([table[["lower", "upper"]] for table in found]))


def sensitivity(solution: Solution, probs: np.ndarray, scale: Scale) -> Sensitivity:
    solution.require_spread("Prior sensitivity")
    solution.require_uncertainty("Prior sensitivity")
    names = [*_headline_names(solution.parameters), *solution.parameters.spreads]
    found = {prior: _headline(each, names, probs, scale) for prior, each in _under_each_prior(solution).items()}
    table = pd.concat(found, names=["prior"]).swaplevel()
    table, change = table.loc[table.index.unique("parameter")], _full_change(solution, probs)
    size = f"{change:.0%} of" if change < 2 else f"{change:.2g} times"
    verdict = "drives the answer, so choose it with care" if change > MATERIAL_CHANGE else "makes little difference"
    statement = (
        f"The prior on the spread {verdict}: under other reasonable priors, the limits for the centre and for a new "
        f"group move by up to {size} the interval's width."
    )
    return Sensitivity(table, change > MATERIAL_CHANGE, statement)


def _rough_change(solution: Solution) -> float:
    """The same change from reweighted draws, or infinity if they cannot show it."""
    parameters, points = solution.parameters, solution.drawn()
    choices, probs = _choices(solution), ladder.interval(0.95)[[0, -1]]
    if not all(name in parameters.sampled and parameters.supports[name] == (0, np.inf) for name in choices[0]):
        return np.inf
    draws = [solution.integrator.parameter(name, points) for name in _headline_names(parameters)]
    new = [
        own
        for name, own in means.of_new_group(solution, {})[0].items()
        if name != "theta" or not _is_multiplied(solution)
    ]
    draws += [drawing.draw(solution, own, points)[:, 0] for own in new]
    weights = [_weights(parameters, points, choice) for choice in ({}, *choices)]
    if not all(len(each) * (each @ each) < 2 for each in weights):
        return np.inf
    return _change(np.array([[arrays.weighted_quantiles(x, each, probs) for x in draws] for each in weights]))


def drives_answer(solution: Solution) -> bool:
    """``sensitivity().prior_driven``, without its refits where a rough look shows that the prior hardly matters."""
    if solution.is_fixed or not solution.hierarchy.pooling.has_spread:
        return False

    def decide() -> bool:
        with np.errstate(all="ignore"):
            if _rough_change(solution) < CLEARLY_SMALL:
                return False
        return _full_change(solution, ladder.interval(0.95)) > MATERIAL_CHANGE

    return solution.cached("prior drives", decide)
