"""Plots of a fit or an exact posterior. Each takes ``ax=`` and returns the axes. For traces, use ArviZ."""

from hiermodels.plots.adjusted_means import curves, means
from hiermodels.plots.covariates import covariate, growth
from hiermodels.plots.funnels import funnel
from hiermodels.plots.groups import effects, forest, pooling, ranks, shrinkage
from hiermodels.plots.hyperparameters import conditional_means, contours, tau_density
from hiermodels.plots.lifetimes import survival
from hiermodels.plots.meta_design import operating_characteristics, prior_density
from hiermodels.plots.meta_forest import meta_forest
from hiermodels.plots.meta_funnel import meta_funnel
from hiermodels.plots.rows import predictive, residuals

__all__ = [
    "conditional_means",
    "contours",
    "covariate",
    "curves",
    "effects",
    "forest",
    "funnel",
    "growth",
    "means",
    "meta_forest",
    "meta_funnel",
    "operating_characteristics",
    "pooling",
    "predictive",
    "prior_density",
    "ranks",
    "residuals",
    "shrinkage",
    "survival",
    "tau_density",
]
