"""Plots of a fit or an exact posterior. Each takes ``ax=`` and returns the axes. For traces, use ArviZ."""

from hiermodels.plots.curves import covariate, growth
from hiermodels.plots.funnels import funnel
from hiermodels.plots.groups import forest, pooling, ranks, shrinkage
from hiermodels.plots.hyperparameters import conditional_means, contours, tau_density

__all__ = [
    "conditional_means",
    "contours",
    "covariate",
    "forest",
    "funnel",
    "growth",
    "pooling",
    "ranks",
    "shrinkage",
    "tau_density",
]
