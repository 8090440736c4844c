"""The marginal likelihood of a mean or a line for each group."""

from collections.abc import Mapping
from typing import Any

import pytensor.tensor as pt

from hiermodels.graphs.ops import integrate_coefficients

type Variables = Mapping[str, Any]


def likelihood(values: Variables, inputs: Variables) -> Any:
    rows, within, known_sigma = (inputs["totals"][i] for i in range(3))
    sigma = values.get("sigma", known_sigma)
    deviance = 2 * rows * pt.log(sigma) + within / sigma**2 if "sigma" in values else 0
    if "sums" not in inputs:
        return -deviance / 2
    if "size" in inputs:
        inflation = 1 + inputs["size"] * (values.get("tau", 0) / sigma) ** 2
        weights = (inputs["size"] / (inflation * sigma**2))[None]
    else:
        n, time, spread = inputs["rows"], inputs["mean_time"], inputs["time_spread"]
        a, b, rho = values.get("tau_intercept", 0) / sigma, values.get("tau_slope", 0) / sigma, values.get("rho", 0)
        apart = (1 + rho) * values.get("1-rho", 1)
        inflation = 1 + n * (a + rho * b * time) ** 2 + b**2 * (spread + apart * n * (time**2 + spread * a**2))
        # Rows for the three distinct entries of G + det(G) · adj(Σ/σ²).
        adjugate = pt.stack([b**2, -rho * a * b, a**2])[:, None]
        weights = (inputs["gram"] + n * spread * adjugate) / (inflation * sigma**2)
    fit = integrate_coefficients(weights, inputs["sums"], inputs["coefficient_prior"])[0]
    return -(deviance + (inputs["groups"] * pt.log(inflation)).sum() + fit) / 2
