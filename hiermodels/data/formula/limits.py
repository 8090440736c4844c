"""Sizes past which a formula, or the design that it asks for, is refused."""

CHARACTERS = 20_000
DEPTH = 20
TERMS = 500
# Pairs of terms multiplied while one formula is expanded, including those that turn out to be repeats.
PRODUCTS = 50_000
COEFFICIENTS = 500
FACTORS = 10
EFFECTS = 12
VISITS = 12
DEGREE = 20
CELLS = 250_000_000
CATEGORIES = 200
