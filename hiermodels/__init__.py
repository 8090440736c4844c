"""Hierarchical Bayesian models for many small groups. Names load on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiermodels import datasets, effect_sizes, examples, plots, priors
    from hiermodels.batch import Fits, fit_many
    from hiermodels.builders import beta_binomial, gamma_poisson, linear_growth, multilevel, normal_normal, two_arm
    from hiermodels.errors import (
        ConvergenceWarning,
        DataError,
        ImproperPosteriorError,
        NoExactSolutionError,
        PriorWarning,
    )
    from hiermodels.evidence.mixture_prior import MixturePrior
    from hiermodels.evidence.trial_design import TrialDesign
    from hiermodels.loading import load
    from hiermodels.model import Model
    from hiermodels.questions.comparison import compare
    from hiermodels.questions.side_by_side import table
    from hiermodels.results.base import Posterior
    from hiermodels.results.exact import Exact
    from hiermodels.results.fit import Fit

__version__ = "0.2.0"

_NAMES = {
    "": ("datasets", "effect_sizes", "examples", "plots", "priors"),
    "batch": ("Fits", "fit_many"),
    "builders": ("beta_binomial", "gamma_poisson", "linear_growth", "multilevel", "normal_normal", "two_arm"),
    "errors": ("ConvergenceWarning", "DataError", "ImproperPosteriorError", "NoExactSolutionError", "PriorWarning"),
    "model": ("Model",),
    "results.base": ("Posterior",),
    "evidence.mixture_prior": ("MixturePrior",),
    "evidence.trial_design": ("TrialDesign",),
    "questions.comparison": ("compare",),
    "questions.side_by_side": ("table",),
    "results.exact": ("Exact",),
    "results.fit": ("Fit",),
    "loading": ("load",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "Exact",
    "Fit",
    "Fits",
    "ImproperPosteriorError",
    "MixturePrior",
    "Model",
    "NoExactSolutionError",
    "Posterior",
    "PriorWarning",
    "TrialDesign",
    "beta_binomial",
    "compare",
    "datasets",
    "effect_sizes",
    "examples",
    "fit_many",
    "gamma_poisson",
    "linear_growth",
    "load",
    "multilevel",
    "normal_normal",
    "plots",
    "priors",
    "table",
    "two_arm",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hiermodels' has no attribute {name!r}")
    module = import_module(f"hiermodels.{_HOMES[name] or name}")
    return getattr(module, name) if _HOMES[name] else module


def __dir__() -> list[str]:
    return __all__
