"""What normal-normal and linear growth share: a linear mixed model with one or two effects for each group.

A group's least-squares ``estimate`` has precision G/σ². Its effects have covariance Σ about a centre that is linear in
the coefficients, which are integrated out. Matrices have shape (effects, effects, points, groups).
"""

from hiermodels.families.gaussian.conditionals import GaussianHierarchy

__all__ = ["GaussianHierarchy"]
