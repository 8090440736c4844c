"""The four classic data sets as models, with their textbook hyperpriors."""

from hiermodels import builders, datasets
from hiermodels.model import Model

__all__ = ["eight_schools", "pumps", "rat_growth", "rat_tumors"]


def rat_tumors() -> Model:
    """Beta-binomial, with p(α, β) ∝ (α+β)^-5/2."""
    data = datasets.rat_tumors()
    return builders.beta_binomial(data, successes="tumors", trials="rats", group="experiment", priors="textbook")


def pumps() -> Model:
    """Gamma-Poisson, with α ~ Exponential(1) and β ~ Gamma(0.1, 1)."""
    return builders.gamma_poisson(datasets.pumps(), events="failures", exposure="time", group="pump", priors="textbook")


def eight_schools() -> Model:
    """Normal-normal, flat on the mean and on tau."""
    data = datasets.eight_schools()
    return builders.normal_normal(data, estimate="effect", se="se", group="school", priors="textbook")


def rat_growth() -> Model:
    """Linear growth, with correlated intercepts and slopes."""
    return builders.linear_growth(datasets.rat_growth(), value="weight", time="day", group="rat", priors="textbook")
