"""A two-arm model's ratio as an absolute effect, at a risk in the control arm that the user states."""

import numpy as np
import pandas as pd

from hiermodels.data.scope import NEW, TYPICAL, ScopeOptions
from hiermodels.inference import ladder
from hiermodels.questions import drawing, meaning
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import average
from hiermodels.questions.means import scope_of
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution
from hiermodels.questions.tables import beside


def risk_difference(
    solution: Solution, control_risk: object, options: ScopeOptions, probs: np.ndarray, scale: Scale
) -> pd.DataFrame:
    if (link := solution.hierarchy.arm_link) is None:
        raise ValueError(
            "A risk difference at a stated control risk needs a two_arm model. In a model of the arms' own counts, "
            "use contrast(a, b, covariate=...)."
        )
    if scales.is_curved(scale):
        raise ValueError(f"A risk difference has no {scale} scale. Give a multiplier, such as 1000.")
    scales.check(scale, solution.hierarchy)
    what = "risk" if link.support[1] == 1 else "rate"
    stated = pd.to_numeric(pd.Series(np.atleast_1d(np.array(control_risk, object))), errors="coerce").to_numpy(float)
    lowest, highest = scales.shown(link.support, scale)
    if not len(stated) or not ((lowest < stated) & (stated < highest)).all():
        raise ValueError(
            f"The control {what} must lie between {lowest:g} and {highest:g}, not at {control_risk!r}. "
            "For percentages, add scale=100."
        )

    scope = scope_of(solution, options, "A risk difference")
    kinds = {"this": TYPICAL} if scope.own else {"typical": TYPICAL, "new": NEW}
    kinds = kinds if solution.hierarchy.pooling.has_spread else dict(list(kinds.items())[:1])
    controls, cells, found = stated / scales.shown(1.0, scale), np.arange(len(scope)), []
    for groups in kinds.values():
        ratios, blocks = average(solution, scope.with_groups(groups)), []
        for draws in drawing.in_blocks(solution, ratios, cells[None], 40_000):
            gaps = link.inverse(draws[:, 0, :, None] + link.forward(controls)) - controls
            flat = scales.shown(gaps.reshape(len(gaps), -1), scale)
            summary = ladder.of_draws(flat, probs, np.array(link.support[1] == 1))
            blocks.append(np.vstack([summary, (draws[:, 0] > 0).mean(axis=0).repeat(len(controls))]))
        found.append(np.hstack(blocks))
    rows = np.stack(found, axis=-1).reshape(6, -1)
    cell, risk, kind = np.unravel_index(np.arange(rows.shape[1]), (len(cells), len(controls), len(kinds)))
    labels = beside({name: own[cell] for name, own in scope.labels(scope.held).items()}, [f"control {what}", "study"])
    labels |= {f"control {what}": stated[risk]} | ({} if scope.own else {"study": np.array(list(kinds))[kind]})
    subject = f"treated {what} minus control {what}, from the {solution.layout.mean_name}"
    text = meaning.of(solution, scope, subject, has_groups=False)
    text += "" if scope.own else " A typical study has the pooled ratio." + " A new one has its own." * (len(kinds) > 1)
    return meaning.answer(ladder.five(rows[:5]) | {"probability": rows[5]}, labels, text)
