"""Plots of a fit or an exact posterior. Each takes ``ax=`` and returns the axes. For traces and the like, use ArviZ."""

from hiermodels.plots.groups import forest, funnel, growth, pooling, ranks, shrinkage
from hiermodels.plots.hyperparameters import conditional_means, contours, tau_density

__all__ = [
    "conditional_means",
    "contours",
    "forest",
    "funnel",
    "growth",
    "pooling",
    "ranks",
    "shrinkage",
    "tau_density",
]
