"""What the beta-binomial and the gamma-Poisson share.

A group has ``events`` in some ``size``. With ``rest`` for its failures or its exposure, a population with parameters
(a, b) updates to (a + events, b + rest) in both. Covariates move the centre on the link scale and leave tau alone.
"""

from hiermodels.families.counts.conditionals import CountHierarchy

__all__ = ["CountHierarchy"]
