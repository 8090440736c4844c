"""Rates integrated out in closed form: the beta-binomial and the negative binomial.

Covariates move the population's centre on the link scale and leave tau alone. Their coefficients are sampled.
"""
