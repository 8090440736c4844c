"""The prior on the standardised coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np

from hiermodels.data.design import Design
from hiermodels.engines.coefficient_priors import CoefficientPriors
from hiermodels.priors import Normal, Prior, StudentT


class StandardisedPriors(CoefficientPriors):
    """Independent normal or Student t priors, with their ``mean`` and ``sd`` for the standardised columns.

    The normal priors on the categories of a covariate in ``shared_reference`` have correlation ½. That is the prior of
    fits saved in format 1.
    """

    def __init__(self, design: Design, priors: Mapping[str, Prior], shared_reference: Sequence[str]) -> None:
        own = [prior for term in design.terms if isinstance(prior := priors[term], Normal | StudentT)]
        mean, sd = np.array([prior.mu for prior in own]), np.array([prior.sigma for prior in own])
        self.mean, self.sd = mean * design.scale, sd * design.scale
        self.nu = np.array([getattr(prior, "nu", np.inf) for prior in own])
        owners = np.array(design.owners, object)
        shared = np.isin(owners, list(shared_reference)) & (self.nu == np.inf)
        correlation = np.maximum(0.5 * (owners[:, None] == owners) * np.outer(shared, shared), np.eye(len(own)))
        self.cholesky = np.linalg.cholesky(correlation)
        # These combinations of the coefficients are independent, and have the same means and sds.
        decorrelate = sd[:, None] * np.linalg.inv(self.cholesky) / sd
        super().__init__(own, decorrelate / design.scale, mean - decorrelate @ mean)
