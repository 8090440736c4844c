"""What a reader must not miss: the prior's part in the answer, groups that do not fit, and failed checks."""

import re
from itertools import takewhile

import numpy as np
import pandas as pd

from hiermodels.checks import suite
from hiermodels.inference import ladder
from hiermodels.questions import leave_one_out, sensitivity, summaries, wording
from hiermodels.questions.solution import Solution

FEW_GROUPS = 5
# The summary names an outlier at this false-discovery rate, which is stricter than that of ``outliers()``.
OUTLIER_RATE = 0.01
PROBS = ladder.interval(0.95)


def without_advice(caution: str) -> str:
    """What is wrong, for a reader who will not refit: it stops before the first sentence with a call or a formula."""
    problem, *rest = re.split(r"(?<=\.) (?=[A-Z])", caution)
    return " ".join([problem, *takewhile(lambda text: not re.search(r"\w\(|\w=| ~ ", text), rest)])


def _is_uncertain(solution: Solution) -> bool:
    return solution.hierarchy.pooling.has_centre and not solution.is_fixed


def checks_table(solution: Solution) -> pd.DataFrame:
    rows = [
        (check.name, check.p_value, check.failed, check.message if check.failed else "")
        for check in suite.run(solution)
    ]
    table = pd.DataFrame(rows, columns=["check", "p_value", "failed", "message"]).set_index("check")
    return table.astype({"p_value": float, "failed": bool, "message": str})


def centre_far_from_groups(solution: Solution) -> str | None:
    """A sentence if the centre's median lies outside every group's own 99% interval, all on one side."""
    if not _is_uncertain(solution) or solution.layout.covariates:
        return None
    for effect in solution.layout.effects.values():
        if not (effect.centre and (own := solution.layout.observed(effect))):
            continue
        rule, observed = solution.source.affordable(5000), own[0][np.isfinite(own[0])]
        values = solution.integrator.parameter(effect.centre, rule.points)
        below = rule.point_weights @ (values < observed.min(initial=np.inf))
        above = rule.point_weights @ (values > observed.max(initial=-np.inf))
        if len(observed) and max(below, above) > 0.5:
            median = summaries.of_parameter(solution, effect.centre, PROBS)[1]
            lowest, highest = solution.hierarchy.own_limits(effect)
            if not lowest <= median <= highest:
                return (
                    f"The prior drives the answer: the median of {effect.centre}, {median:.3g}, is outside every "
                    f"group's own interval (together {lowest:.3g} to {highest:.3g}). Use the default priors, or ones "
                    "that suit these data."
                )
    return None


def has_few_groups(solution: Solution) -> bool:
    informative = np.count_nonzero(solution.layout.has_data(solution.layout.effect()))
    return solution.hierarchy.pooling.has_spread and not solution.is_fixed and bool(informative < FEW_GROUPS)


def _prior_driven(solution: Solution) -> list[str]:
    reasons = solution.hierarchy.prior_driven() if solution.hierarchy.pooling.has_spread else []
    if has_few_groups(solution):
        reasons = ["there are fewer than five groups with data", *reasons]
    if reasons:
        return [f"The prior drives the answer, because {' and '.join(reasons)}."]
    return list(filter(None, [sensitivity.caution(solution)]))


def _conflicts(solution: Solution) -> list[str]:
    """Compare each of the user's proper priors with the posterior under the defaults."""
    if not solution.hierarchy.given:
        return []
    default = solution.revise(priors="default")
    cured = default.cured_priors()
    usual = dict(default.parameters.priors) | cured
    own = {
        name: prior
        for name, prior in solution.hierarchy.given.items()
        if prior.proper and prior != usual.get(name) and not (name in cured and name == "mu")
    }
    if not own:
        return []
    reference, found = solution.cached("reference", lambda: sensitivity.under(solution, cured)), []
    for name, prior in own.items():
        lower, _, upper = summaries.of_parameter(reference, name, PROBS)[:3]
        low, high = prior.to_scipy().ppf(PROBS[[0, -1]])
        # A prior whose density does not vanish at the end of its range has nothing against values near that end.
        against_small = prior.decay[0] > 1 or prior.support[0] == -np.inf or upper < prior.support[0]
        if (upper < low and against_small) or lower > high:
            found.append(
                f"The prior {name} ~ {prior} conflicts with the data: it expects {low:.3g} to {high:.3g}, and the data "
                f"suggest {lower:.3g} to {upper:.3g}. Check its units, or widen it."
            )
    return found


def _outliers(solution: Solution) -> list[str]:
    layout, effect = solution.layout, solution.layout.effect()
    if not solution.hierarchy.pooling.has_spread or has_few_groups(solution):
        return []
    result = leave_one_out.left_out(solution, effect, len(layout.unnamed) > 1, screen=True)
    p_value = result.p_value
    if not np.nanmin(p_value, initial=1) < OUTLIER_RATE:
        return []
    flagged = np.argsort(p_value)[: np.count_nonzero(leave_one_out.q_values(p_value) <= OUTLIER_RATE)]
    if not len(flagged):
        return []
    named = wording.outlying(layout.labels(effect)[flagged], result.upper_tail[flagged], result.lower_tail[flagged])
    if not solution.hierarchy.is_population_normal:
        return [f"Far out of line with the rest, even for this population: {named}. See outliers()."]
    return [
        f"Far out of line with the rest: {named}. The model treats such a group as one of the population, and may "
        "pull its estimate much too far towards the centre. See outliers()."
    ]


def cautions(solution: Solution, thorough: bool) -> list[str]:
    found = []
    if _is_uncertain(solution):
        found += _prior_driven(solution) + list(filter(None, [centre_far_from_groups(solution)]))
        found += _conflicts(solution) if thorough else []
        found += _outliers(solution)
    return found + [check.message for check in suite.run(solution) if check.failed]
