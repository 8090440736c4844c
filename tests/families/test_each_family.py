"""Each family's one formula, in NumPy, Numba and PyTensor, against PyMC's own distribution and exact arithmetic."""

import mpmath
import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from hiermodels.engines.general.rows import LevelRows
from hiermodels.families import FAMILIES, of_variant
from hiermodels.families.additions import ZERO_LOGIT
from hiermodels.families.base import Variant
from hiermodels.families.latent import LATENTS
from hiermodels.graphs import ops  # noqa: F401
from hiermodels.maths import elementary, vectorised

VARIANTS = [
    *(family.variant for family in FAMILIES.values()),
    *(Variant(name, link) for name in ("binomial", "ordinal") for link in ("probit", "cloglog")),
    *(Variant(name, is_censored=True) for name, family in FAMILIES.items() if "censored" in family.keywords),
    *(Variant(name, has_zeros=True) for name in ("binomial", "poisson", "beta")),
    Variant("negative_binomial", has_varying_scale=True, has_zeros=True),
    Variant("student_t", has_varying_scale=True),
    Variant("lognormal", is_censored=True, has_varying_scale=True, has_zeros=True),
]
PLAIN = pytensor.compile.Mode("py", None)
THRESHOLDS = np.array([-2.0, -1.99, 0.3, 2.5])
ROWS = 60
GAMMA_TAIL = numba.njit(lambda x, shape, side: vectorised.log_gamma_tail(x, shape, side))
BETA_TAIL = numba.njit(lambda x, a, b, side: vectorised.log_beta_tail(x, a, b, side))
NORMAL_TAIL, LOG1MEXP = (
    numba.njit(lambda x: vectorised.log_normal_tail(x)),
    numba.njit(lambda x: vectorised.log1mexp(x)),
)


def name_of(variant):
    return " ".join(str(value if isinstance(value, str) else key) for key, value in variant._asdict().items() if value)


class Rows:
    """Outcomes that the family itself gives, and predictors near theirs and far from them."""

    def __init__(self, variant, own):
        rng, family = np.random.default_rng(0), of_variant(variant)
        self.family = family = family.with_categories(range(5)) if family.is_ordered else family
        self.own, self.size = (
            [own, 2.5][: len(family.priors)],
            np.resize([1.0, 7.0, 400.0] if family.discrete else 1.0, ROWS),
        )
        self.log_scale, self.logit = rng.normal(0, 0.3 * variant.has_varying_scale, ROWS), rng.normal(-1, 1, ROWS)
        self.points = {name: np.array([x]) for name, x in zip(family.priors, self.own, strict=True)}
        self.points |= family.reported(self.points) | {ZERO_LOGIT: self.logit[None]}
        self.points |= {family.scale: own * np.exp(self.log_scale)[None]} if family.scale else {}
        self.points |= dict(zip(family.threshold_names, THRESHOLDS[:, None], strict=True)) if family.is_ordered else {}
        true = rng.normal(0, 1, ROWS)
        self.observed = family.simulate(self.points, family.link.inverse(true[None]), self.size, rng)[0]
        self.censored = np.resize([0, 1, 0, -1], ROWS) * (self.observed != 0) if variant.is_censored else None
        self.outcome, self.coded_size = family.coded(self.observed, self.size, self.censored)
        width = own if variant.name in ("normal", "lognormal", "weibull") or variant.is_censored else 1
        far = 2 if variant.link or variant.is_censored else 25
        self.eta = true + width * np.append(rng.normal(0, 0.5, ROWS - 12), np.linspace(-far, far, 12))
        self.further = family.further_values(self.points, self.outcome)
        self.further = np.array([x[0] for x in self.further] if family.is_ordered else [self.log_scale, self.logit])
        self.further = self.further[[{"zero": 1, "gap": 1}.get(name, 0) for name in family.further]]

    def log_density(self, eta, own, further):
        family, size = self.family, np.ones(ROWS) if self.coded_size is None else self.coded_size
        rest = family.log_constant(self.outcome, size) + (
            family.log_normaliser(self.outcome, own) if family.log_normaliser else 0
        )
        return family.density()(self.outcome, size, eta, own, further[:1] + further[-1:]) + rest


@pytest.mark.parametrize("variant", VARIANTS, ids=name_of)
@pytest.mark.parametrize("own", [0.03, 0.7])
def test_the_density_is_pymc_s_and_its_gradient_is_its_slope(variant, own):
    rows = Rows(variant, own)
    family, scaled = rows.family, [own * np.exp(rows.log_scale), *rows.own[1:]][: len(rows.own)]
    size, shift = (None, np.log(rows.size)) if family.size_multiplies_mean else (rows.coded_size, 0)
    rest = pt.as_tensor(THRESHOLDS if family.is_ordered else rows.logit)
    stock = family.distribution(
        rows.observed, size, pt.as_tensor(rows.eta + shift), list(map(pt.as_tensor, scaled)), rest
    )
    expected = pm.logp(stock, rows.observed.astype(stock.dtype)).eval(mode=PLAIN)
    found = rows.log_density(rows.eta, rows.own, list(rows.further))
    # PyMC works with some probabilities themselves, which lose their digits far out.
    is_exact = expected > (-15 if family.is_ordered or variant.link or variant.is_censored else -np.inf)
    assert is_exact.mean() > 0.7 and np.isfinite(found).all()
    np.testing.assert_allclose(found[is_exact], expected[is_exact], rtol=1e-4, atol=1e-6)
    means = family.link.inverse(rows.eta[None])
    in_words = family.log_probability(rows.points, rows.observed, means, rows.size, rows.censored)[0]
    np.testing.assert_allclose(in_words[:48], found[:48], rtol=1e-7, atol=1e-7)

    def total(t):
        """Along a direction that moves everything."""
        own = [x * (1 + 0.3 * t) for x in rows.own]
        return rows.log_density(rows.eta + t * np.cos(np.arange(ROWS)), own, [x * (1 + 0.2 * t) for x in rows.further])

    t, weights = pt.dscalar(), 1 / (1 + np.abs(found))
    slope = pytensor.function([t], pytensor.grad((weights * total(t)).sum(), t), mode=PLAIN)(0.0)
    assert slope == pytest.approx(weights @ (total(1e-6) - total(-1e-6)) / 2e-6, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("variant", [own for own in VARIANTS if any(own[1:])], ids=name_of)
def test_the_compiled_density_is_the_same(variant):
    rows = Rows(variant, 0.3)
    size = np.ones(ROWS) if rows.coded_size is None else rows.coded_size
    level = LevelRows(
        rows.family, rows.outcome, size, np.ones(ROWS), np.ones((1, ROWS)), np.array([ROWS]), np.ones((1, 1, 1))
    )
    compiled = level.log_densities(rows.eta[None, None].copy(), rows.further[None], np.array([rows.own]))[0, 0]
    expected = rows.log_density(rows.eta, rows.own, list(rows.further))
    np.testing.assert_allclose(compiled + rows.family.log_constant(rows.outcome, size), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "variant", [own for own in VARIANTS if not (own.has_zeros and own.name != "beta")], ids=name_of
)
def test_bounds_say_on_which_sides_the_likelihood_vanishes(variant):
    rows = Rows(variant, 0.7)
    size = np.ones(ROWS) if rows.coded_size is None else rows.coded_size
    for bounded, side in zip(rows.family.bounds(rows.outcome, size), (-1, 1), strict=True):
        far = rows.log_density(np.full(ROWS, side * 150.0), rows.own, list(rows.further))
        assert np.array_equal(bounded, far < -9)


@pytest.mark.parametrize("variant", [own for own in VARIANTS if not own.is_censored], ids=name_of)
def test_moments_and_chances_are_those_of_simulated_rows(variant):
    rows, count = Rows(variant, 0.4), 20_000
    family, means = rows.family, rows.family.link.inverse(rows.eta[None, :6])
    points = {name: x[:, :6] if x.ndim == 2 else x for name, x in rows.points.items()} | {
        "df": np.array([9.0]),
        "df - 1": np.array([8.0]),
    }
    drawn = family.simulate(points, means.repeat(count, axis=0), rows.size[:6], np.random.default_rng(1))
    (expected,), (variance,) = family.moments(points, means, rows.size[:6])
    np.testing.assert_allclose(family.expected(points, means)[0] * rows.size[:6], expected)
    checks = [(drawn, expected), ((drawn - expected) ** 2, variance)]
    if not family.discrete:
        at = np.quantile(drawn, 0.7, axis=0, method="inverted_cdf")
        checks.append((drawn == at if family.is_ordered else drawn > at, family.chance(points, means, at)[0]))
    for values, truth in checks:
        assert (np.abs(values.mean(axis=0) - truth) < 4.5 * values.std(axis=0) / np.sqrt(count)).all()


def exact_tails(chance):
    with mpmath.workdps(80):
        return [float(mpmath.log(chance(side))) for side in (-1, 1)]


@pytest.mark.parametrize("shape", [0.02, 1.0, 7.5, 3000.0])
@pytest.mark.parametrize("ratio", [1e-30, 0.1, 0.99, 1.2, 2000.0])
def test_the_gamma_s_tails_are_right_far_out(shape, ratio):
    x = shape * ratio
    expected = exact_tails(
        lambda side: mpmath.gammainc(shape, *((x, mpmath.inf) if side > 0 else (0, x)), regularized=True)
    )
    found = [GAMMA_TAIL(np.log(x), shape, side) for side in (-1.0, 1.0)]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("a", "b"), [(0.03, 0.5), (1.0, 1.0), (1.6, 1.6), (40.0, 300.0)])
@pytest.mark.parametrize("logit", [-90.0, -2.1, 0.0, 0.4, 35.0])
def test_the_beta_s_tails_are_right_far_out(a, b, logit):
    def chance(side):
        return mpmath.betainc(
            *((b, a) if side > 0 else (a, b)), 0, 1 / (1 + mpmath.exp(side * logit)), regularized=True
        )

    found = [BETA_TAIL(logit, a, b, side) for side in (-1.0, 1.0)]
    np.testing.assert_allclose(found, exact_tails(chance), rtol=1e-9, atol=1e-12)


def test_the_other_compiled_functions_are_scipy_s():
    x = np.geomspace(1e-12, 1e6, 400)
    np.testing.assert_allclose([NORMAL_TAIL(own) for own in x], special.log_ndtr(-x), rtol=1e-12)
    expected = np.where(x < 1, np.log(-np.expm1(-x)), np.log1p(-np.exp(-np.maximum(x, 1))))
    np.testing.assert_allclose([LOG1MEXP(own) for own in x], expected, rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(elementary.log_gamma(x), special.gammaln(x), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("low", [-35.0, -6.0, 0.2, 5.0])
def test_an_ordinal_category_keeps_its_digits_far_out(link, low):
    above = {"logit": lambda x: 1 / (1 + mpmath.exp(x)), "probit": lambda x: mpmath.ncdf(-x)}.get(
        link, lambda x: mpmath.exp(-mpmath.exp(x))
    )
    for gap in (1e-4, 1.5):
        with mpmath.workdps(400):
            expected = float(mpmath.log(above(mpmath.mpf(low)) - above(mpmath.mpf(low) + gap)))
        assert LATENTS[link].log_between(low, low + gap, gap) == pytest.approx(expected, rel=1e-8)


def test_compiled_exp_and_log_are_right_to_the_last_few_places():
    @numba.njit
    def apply(inputs):
        return [(elementary.exp(a), elementary.log(b), elementary.log1p(c)) for a, b, c in inputs]

    x = np.concatenate([np.linspace(-30, 700, 5001), np.geomspace(1e-300, 1, 301), -np.geomspace(1e-300, 1, 301)])
    expected = np.column_stack([np.exp(x), np.log(np.exp(x)), np.log1p(np.expm1(x))])
    np.testing.assert_allclose(apply(np.column_stack([x, np.exp(x), np.expm1(x)])), expected, rtol=2e-15)
    assert np.isnan(apply(np.full((1, 3), np.nan))).all()


@pytest.mark.parametrize("a", [1e-6, 0.3, 12.0, 1e7, 1e18])
@pytest.mark.parametrize("k", [0.0, 1.0, 37.0, 1e12])
def test_log_rising_keeps_its_digits(a, k):
    with mpmath.workdps(60):
        expected = float(mpmath.loggamma(mpmath.mpf(a) + k) - mpmath.loggamma(a))
    assert elementary.log_rising(np.array(a), k) == pytest.approx(expected, rel=1e-12, abs=1e-11)
