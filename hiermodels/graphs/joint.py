"""The joint graph of a model with one factor: hyperparameters, group effects and observed data."""

from typing import TYPE_CHECKING, Any

import pymc as pm

if TYPE_CHECKING:
    from hiermodels.hierarchy import Hierarchy


def linear_predictor(eta: Any, dimension: str, name: str = "eta") -> None:
    """Give it a name. It is no Deterministic, which a sampler would store for every row of every draw."""
    pm.modelcontext(None).add_named_variable(eta.copy(name=name), (dimension,))


def model(hierarchy: "Hierarchy") -> pm.Model:
    """An empty model with the hierarchy's dimensions."""
    layout = hierarchy.layout
    coords = {"group": layout.labels(layout.effect()).tolist()}
    if not layout.fitted.by_group:
        coords["row"] = list(range(layout.row_count))
    if hierarchy.parameters.coefficients:
        coords["term"] = list(hierarchy.parameters.coefficients)
    # No parent, so that a call inside another model's block leaves that model alone.
    return pm.Model(coords=coords, model=None)
