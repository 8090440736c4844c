"""Every public number of the models of counts, against SciPy's distributions on a plain grid."""

import numpy as np
import pandas as pd
import pytest
from plug_in import at_maximum
from pytest import approx
from scipy import optimize, special, stats

import hiermodels as hm
from hiermodels import priors as p

FIVE = ["median", "lower", "upper", "mean", "sd"]
PROBS = [0.5, 0.05, 0.95]
EVENTS, SIZE = np.array([2, 31, 9, 0, 14, 6, 40, 5, 12]), np.array([60, 90, 45, 25, 70, 50, 110, 12, 140])


def model(family, **options):
    rows = pd.DataFrame({"y": EVENTS, "n": SIZE, "age": [3.0, 8, 5, 4, 9, 2, 7, 6, 1], "kind": list("abcabcbca")})
    if family == "binomial":
        return hm.beta_binomial(rows, successes="y", trials="n", **options)
    return hm.gamma_poisson(rows, events="y", exposure="n", **options)


def shapes(family, mu, tau):
    if family == "binomial":
        return 1 / (tau**2 * (1 - mu)), 1 / (tau**2 * mu)
    return tau**-2 + 0 * mu, tau**-2 / mu


def rate(family, a, b, events=0, size=0):
    if family == "binomial":
        return stats.beta(a + events, b + size - events)
    return stats.gamma(a + events, scale=1 / (b + size))


def count(family, a, b, future, events=0, size=0):
    if family == "binomial":
        return stats.betabinom(future, a + events, b + size - events)
    return stats.nbinom(a + events, (b + size) / (b + size + future))


class Grid:
    """Midpoints in (mu, tau), under uniform priors whose box is the grid's."""

    def __init__(self, family):
        steps = (np.arange(90) + 0.5) / 90
        self.mu, self.tau = (x.ravel() for x in np.meshgrid(0.05 + 0.5 * steps, 0.2 + 1.6 * steps, indexing="ij"))
        self.family, (self.a, self.b) = family, shapes(family, self.mu, self.tau)
        self.log_likelihood = count(family, self.a[:, None], self.b[:, None], SIZE).logpmf(EVENTS)
        self.weights = special.softmax(self.log_likelihood.sum(axis=1))
        self.exact = model(family, priors={"mu": p.Uniform(0.05, 0.55), "tau": p.Uniform(0.2, 1.8)}).exact()

    def rate(self, j=None):
        return rate(self.family, self.a, self.b, *(() if j is None else (EVENTS[j], SIZE[j])))

    def moments(self, distribution):
        mean = self.weights @ distribution.mean()
        return [mean, np.sqrt(self.weights @ (distribution.var() + (distribution.mean() - mean) ** 2))]

    def five(self, distribution):
        def quantile(prob):
            return optimize.brentq(lambda x: self.weights @ distribution.cdf(x) - prob, 0, 2, xtol=1e-7)

        return [*map(quantile, PROBS), *self.moments(distribution)]

    def assert_summarises(self, row, values):
        """A quantile of a function on the grid is known to within the weight of a row of cells."""
        mean = self.weights @ values
        assert list(row[["mean", "sd"]]) == approx([mean, np.sqrt(self.weights @ (values - mean) ** 2)], rel=1e-3)
        for name, prob in zip(FIVE, PROBS, strict=False):
            assert self.weights @ (values < row[name]) == approx(prob, abs=0.025 if prob == 0.5 else 0.012)


@pytest.fixture(scope="module", params=["binomial", "poisson"])
def grid(request):
    return Grid(request.param)


def test_population_and_heterogeneity(grid):
    table = grid.exact.population(0.9)
    for name, values in {"mu": grid.mu, "tau": grid.tau, "alpha": grid.a, "beta": grid.b}.items():
        grid.assert_summarises(table.loc[name], values)
    grid.assert_summarises(grid.exact.means(prob=0.9).iloc[0], grid.mu)
    grid.assert_summarises(grid.exact.heterogeneity(0.9, scale=100).loc["sd_theta"], 100 * grid.rate().std())
    np.testing.assert_allclose(grid.exact.population(0.9, scale=100), table.mul([100, 1, 1, 1], axis=0))


def test_groups_and_their_shrinkage(grid):
    table = grid.exact.groups(prob=0.9)
    for j in (3, 6, 7):
        assert list(table.loc[j, FIVE]) == approx(grid.five(grid.rate(j)), abs=2e-4)
    assert list(grid.exact.new_group(0.9).iloc[0]) == approx(grid.five(grid.rate()), abs=3e-4)
    assert list(table["observed"]) == approx(EVENTS / SIZE)
    # The share by which the conditional mean has moved from the group's own rate to the population's.
    shares = [(grid.rate(j).mean() - own) / (grid.mu - own) for j, own in enumerate(EVENTS / SIZE)]
    assert list(table["shrinkage"]) == approx(np.array(shares) @ grid.weights, abs=2e-4)


def test_predicted_counts(grid):
    table = grid.exact.predict({"group": [7, 50], "n": [15, 15]}, 0.9)
    for (_, row), own in zip(table.iterrows(), [(EVENTS[7], SIZE[7]), ()], strict=True):
        future = count(grid.family, grid.a, grid.b, 15, *own)
        cumulative = np.cumsum(future.pmf(np.arange(16)[:, None]) @ grid.weights)
        expected = [*np.searchsorted(cumulative, PROBS), *grid.moments(future), cumulative[0]]
        assert list(row[[*FIVE, "p_zero"]]) == approx(expected, rel=1e-3)
    zero = count(grid.family, grid.a, grid.b, 4).pmf(0) * count(grid.family, grid.a, grid.b, 3, 5, 12).pmf(0)
    total = grid.exact.predict_total({"group": [50, 7], "n": [4, 3]})
    assert total["p_zero"] == approx(grid.weights @ zero, abs=4.5 * 0.5 / 200)


def test_exceedance(grid):
    for threshold, cut in ((None, grid.mu), (0.2, 0.2)):
        expected = [grid.weights @ grid.rate(j).sf(cut) for j in range(9)]
        assert list(grid.exact.exceedance(threshold)["probability"]) == approx(expected, abs=3e-4)


def test_outliers_and_loo(grid):
    without = special.softmax(np.log(grid.weights)[:, None] - grid.log_likelihood, axis=0)
    each = count(grid.family, grid.a[:, None], grid.b[:, None], SIZE)
    below = sum(each.pmf(y) * (y < EVENTS) for y in range(EVENTS.max()))
    lower, equal = (without * below).sum(axis=0), (without * each.pmf(EVENTS)).sum(axis=0)
    centre = special.logit(grid.mu) if grid.family == "binomial" else np.log(grid.mu)
    expected = {
        "lower_tail": lower + equal,
        "upper_tail": 1 - lower,
        "centre_shift": centre @ grid.weights - centre @ without,
        "influence": (grid.weights[:, None] * np.log(grid.weights[:, None] / without)).sum(axis=0),
    }
    np.testing.assert_allclose(grid.exact.outliers()[list(expected)], pd.DataFrame(expected), atol=1e-3)
    assert list(grid.exact.loo()) == approx(np.log(equal), abs=1e-3)


def test_standardized(grid):
    table = grid.exact.standardized(prob=0.9, scale=1000)
    assert list(table["observed"]) == list(EVENTS)
    for j, row in table.iterrows():
        assert grid.weights @ (SIZE[j] * grid.mu < row["expected"]) == approx(
            0.5, abs=0.025 + 4.5 * 0.5 / np.sqrt(4000)
        )
        for name, prob in zip(["ratio", "ratio_lower", "ratio_upper"], PROBS, strict=True):
            error = np.sqrt(prob * (1 - prob) / 4000)
            assert grid.weights @ grid.rate(j).cdf(row[name] * grid.mu) == approx(prob, abs=4.5 * error)
            # With nothing to adjust for, the standardised rate is the group's own.
            own = grid.rate(j).cdf(row[name.replace("ratio", "rate")] / 1000)
            assert grid.weights @ own == approx(prob, abs=4.5 * error)
        higher = grid.weights @ grid.rate(j).sf(grid.mu)
        assert row["p_higher"] == approx(higher, abs=4.5 * 0.5 / np.sqrt(4000))
        if min(abs(higher - 0.05), abs(higher - 0.95)) > 4.5 * np.sqrt(0.05 / 4000):
            assert row["verdict"] == ("higher" if higher > 0.95 else "lower" if higher < 0.05 else "as expected")
    assert set(table["verdict"]) >= {"lower", "as expected"}


@pytest.fixture(scope="module", params=["binomial", "poisson"])
def regression(request):
    """At the marginal maximum likelihood, with each group's centre worked out from the reported parameters."""
    family = request.param
    estimate = at_maximum(model(family, covariates=["age"]))
    mu, tau, slope = estimate.population()["median"][["mu", "tau", "age"]]
    link, inverse = (special.logit, special.expit) if family == "binomial" else (np.log, np.exp)
    return family, estimate, tau, lambda age: inverse(link(mu) + slope * (np.asarray(age) - 5))


def test_covariates_move_each_groups_centre(regression):
    family, estimate, tau, centre = regression
    centres = centre(estimate.model.data["age"])
    own = rate(family, *shapes(family, centres, tau), EVENTS, SIZE)
    assert list(estimate.groups()["shrinkage"]) == approx((own.mean() - EVENTS / SIZE) / (centres - EVENTS / SIZE))
    assert list(estimate.exceedance()["probability"]) == approx(own.sf(centre(5)), abs=1e-6)
    assert list(estimate.exceedance(adjusted=True)["probability"]) == approx(own.sf(centres), abs=1e-6)
    assert list(estimate.means(at={"age": [2, 7]}, scale=100)["median"]) == approx(100 * centre([2, 7]))
    assert estimate.new_group(age=7)["upper"].item() == approx(rate(family, *shapes(family, centre(7), tau)).ppf(0.975))
    table = estimate.standardized()
    assert list(table["expected"]) == approx(SIZE * centres)
    assert list(own.cdf(table["ratio"] * centres)) == approx([0.5] * 9, abs=4.5 * 0.5 / np.sqrt(4000))
    assert estimate.contrast(7, 2, covariate="age")["median"].to_dict() == approx(
        {"difference": centre(7) - centre(2), "ratio": centre(7) / centre(2)}
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_exp_gives_the_pooled_odds_or_rate_ratios_to_the_reference(family):
    pooled = model(family, covariates=["kind"], reference={"kind": "b"}, pooling="complete").empirical_bayes()
    sums = pooled.model.data.groupby("kind")[["y", "n"]].sum()
    odds = sums["y"] / (sums["n"] - sums["y"] if family == "binomial" else sums["n"])
    ratios = pooled.population(scale="exp")["median"]
    expected = {"kind[a]": odds["a"] / odds["b"], "kind[c]": odds["c"] / odds["b"]}
    assert ratios.drop("mu").to_dict() == approx(expected, rel=1e-5)
    assert ratios["mu"] == pooled.population().loc["mu", "median"]
    assert pooled.means("kind")["median"].to_dict() == approx((sums["y"] / sums["n"]).to_dict(), rel=1e-5)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_checks_of_rows_match_their_distributions_given_each_groups_total(family):
    """At rates near 0.8, a binomial's variance is a fifth of a Poisson's."""
    rng, size = np.random.default_rng(3), np.array([40, 60, 30, 80, 50])
    events = rng.binomial(size, np.linspace(0.6, 0.9, 12)[:, None] + 0.007 * np.arange(5))
    rows = {"y": events.ravel(), "n": np.tile(size, 12), "g": np.arange(60) // 5, "year": np.arange(60) % 5}
    totals = events.sum(axis=1)[:, None]
    if family == "binomial":
        built = hm.beta_binomial(rows, successes="y", trials="n", group="g", period="year", pooling="none")
        tables = [rng.multivariate_hypergeometric(size, total, 20_000) for total in totals[:, 0]]
    else:
        events = np.array([rng.multinomial(total, size / size.sum()) for total in totals[:, 0]])
        rows["y"] = events.ravel()
        built = hm.gamma_poisson(rows, events="y", exposure="n", group="g", period="year", pooling="none")
        tables = [rng.multinomial(total, size / size.sum(), 20_000) for total in totals[:, 0]]
    tables = np.concatenate([events[None], np.stack(tables, axis=1)])
    expected = totals * size / size.sum()
    variance = expected * (1 - expected / size) if family == "binomial" else expected
    pearson = ((tables - expected) ** 2 / variance).sum(axis=(1, 2))
    # Extra variation widens the trend's null distribution, and a shortfall does not narrow it.
    trend = np.abs(((tables - expected) @ np.arange(5)).sum(axis=1))
    widened = trend[1:] * np.sqrt(max(1, pearson[0] / pearson[1:].mean()))
    found = built.exact().checks()["p_value"].to_dict()
    simulated = {"extra variation": np.mean(pearson[1:] >= pearson[0]), "trend": np.mean(widened >= trend[0])}
    assert found == approx(simulated, abs=4.5 * 0.5 / np.sqrt(20_000))
