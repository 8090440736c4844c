"""Whether a covariate of two-arm studies is the control arm's own observed risk.

Chance that raises the control arm's events also lowers the study's ratio, which makes a slope out of nothing (Sharp,
Thompson and Altman, 1996). A covariate from elsewhere cannot predict the control arms more closely than their sampling
error allows, so the test is the lower tail of Pearson's statistic.
"""

import numpy as np
from scipy import special

from hiermodels.checks.base import Check, Doubt, bonferroni
from hiermodels.data.dataset import Dataset

FEWEST_STUDIES = 4
LEAST_EXPLAINED = 0.95


def _lower_tail(covariate: np.ndarray, observed: np.ndarray, variance: np.ndarray) -> float:
    weights = variance**-0.5
    line = np.polyfit((covariate - covariate.mean()) / covariate.std(), observed, 1, w=weights, full=True)
    left, total = line[1].sum(), np.sum(weights**2 * (observed - np.average(observed, weights=weights**2)) ** 2)
    # Arms that nearly all have no events lie close to any line.
    return float(special.chdtr(len(observed) - 2, left)) if left < (1 - LEAST_EXPLAINED) * total else 1.0


def check(data: Dataset) -> list[Check]:
    events, is_rate = data.values["control_events"], "control_exposure" in data.values
    size = data.values["control_exposure" if is_rate else "control_total"]
    numeric = {name: x[size > 0] for name, x in data.covariates.items() if x.dtype.kind == "f"}
    events, size = events[size > 0], size[size > 0]
    numeric = {name: x for name, x in numeric.items() if len(np.unique(x)) >= FEWEST_STUDIES}
    if not numeric:
        return []
    risk, others = (events + 0.5) / (size + (not is_rate)), np.inf if is_rate else size - events + 0.5
    on_log = 1 / (events + 0.5) - (0 if is_rate else 1 / (size + 1))
    scales = [(events / size, risk**2 * on_log), (np.log(risk), on_log)]
    if not is_rate:
        scales.append((np.log((events + 0.5) / others), 1 / (events + 0.5) + 1 / others))
    tails = {name: min(1, len(scales) * min(_lower_tail(x, *own) for own in scales)) for name, x in numeric.items()}
    p_value, failed = bonferroni(tails)
    family = 'family="poisson", exposure="exposure"' if is_rate else 'family="binomial", trials="total"'
    message = (
        f"{' and '.join(failed)} is the control arms' own observed {'rate' if is_rate else 'risk'}, whose chance "
        "errors are also in each study's ratio, so its slope is false. Give each arm a row, with treated as 0 or 1, "
        f'and use hm.multilevel(arms, "events ~ treated + (treated | study)", {family}). Its rho says how the effect '
        "goes with the true control risk."
    )
    doubt = Doubt("it is the observed control risk, which makes a slope out of chance", failed)
    return [Check("control risk as a covariate", p_value, message, doubt)]
