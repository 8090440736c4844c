"""One factor with a mean or a line for each group, integrated out by formulas for 1 × 1 and 2 × 2 matrices.

A group's least-squares ``estimate`` has precision G/σ². Its effects have covariance Σ about a centre that is linear in
the coefficients, which are integrated out too, by generalised least squares (Laird and Ware, 1982). Because the
formulas are smooth in G, any number of groups compress to a few terms. That, and improper priors, are what this path
adds to the general Gaussian integrator. Matrices have shape (effects, effects, points, groups).
"""
