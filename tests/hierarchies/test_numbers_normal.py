"""Every public number of the normal models, against dense linear algebra on a plain grid."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import linalg, optimize, special, stats

import hiermodels as hm
from hiermodels import priors as p

FIVE = ["median", "lower", "upper", "mean", "sd"]
STUDIES = pd.DataFrame(
    {
        "y": [0.3, 2.9, 1.1, 2.4, 4.6, 2.2, -0.9, 1.8, 0.2, 3.1, 1.5, 0.9],
        "se": [0.4, 0.9, 0.5, 1.3, 0.7, 0.3, 0.6, 1.1, 0.8, 0.5, 1.6, 0.4],
        "dose": [10.0, 45, 30, 15, 60, 20, 5, 50, 25, 40, 35, 12],
        "arm": list("aaabbbcccbaa"),
    }
)
J = len(STUDIES)


def studies(**options):
    priors = {"tau": p.HalfNormal(1.5)}
    return hm.normal_normal(STUDIES, estimate="y", se="se", covariates=["dose", "arm"], priors=priors, **options)


def five(weights, means, sds):
    """Of a mixture of normals, with a 90% interval."""
    quantiles = [
        optimize.brentq(lambda x, prob=prob: weights @ special.ndtr((x - means) / sds) - prob, -500, 500)
        for prob in (0.5, 0.05, 0.95)
    ]
    mean = weights @ means
    return [*quantiles, mean, np.sqrt(weights @ (sds**2 + (means - mean) ** 2))]


class MetaRegression:
    """The joint normal of (intercept, dose, arm b, arm c, the thetas) at each tau, and the weight of each tau."""

    def __init__(self, kept=slice(None)):
        self.x = np.column_stack([np.ones(J), STUDIES["dose"], STUDIES["arm"] == "b", STUDIES["arm"] == "c"])
        self.tau, precision = (np.arange(1500) + 0.5) / 250, np.zeros(J)
        precision[kept] = STUDIES["se"].to_numpy()[kept] ** -2
        self.gaps, data = np.hstack([-self.x, np.eye(J)]), np.append(np.zeros(4), precision)
        self.covariance = np.linalg.inv(self.gaps.T @ self.gaps / self.tau[:, None, None] ** 2 + np.diag(data))
        pull = data * np.append(np.zeros(4), STUDIES["y"])
        self.mean = self.covariance @ pull
        log_weights = (np.linalg.slogdet(self.covariance)[1] + self.mean @ pull) / 2 - J * np.log(self.tau)
        self.weights = special.softmax(log_weights + stats.halfnorm(scale=1.5).logpdf(self.tau))

    def centre(self, **given):
        row = dict(zip(["one", "dose", "b", "c"], self.x.mean(axis=0), strict=True)) | given
        return np.append(list(row.values()), np.zeros(J))

    def theta(self, j):
        return np.eye(4 + J)[4 + j]

    def mixture(self, row, extra_variance=0.0):
        return self.weights, self.mean @ row, np.sqrt(self.covariance @ row @ row + extra_variance)

    def five(self, row, extra_variance=0.0):
        return five(*self.mixture(row, extra_variance))

    def above(self, row, cut=0.0, extra_variance=0.0):
        weights, means, sds = self.mixture(row, extra_variance)
        return weights @ special.ndtr((means - cut) / sds)

    def of_tau(self, values):
        """The five of an increasing function of tau."""
        mean = self.weights @ values
        quantiles = np.interp([0.5, 0.05, 0.95], np.cumsum(self.weights) - self.weights / 2, values)
        return [*quantiles, mean, np.sqrt(self.weights @ (values - mean) ** 2)]

    def draws(self, count=100_000):
        rng = np.random.default_rng(0)
        counts, roots = rng.multinomial(count, self.weights), np.linalg.cholesky(self.covariance)
        return np.vstack([self.mean[i] + rng.normal(size=(n, 4 + J)) @ roots[i].T for i, n in enumerate(counts)])


@pytest.fixture(scope="module")
def exact():
    return studies().exact()


@pytest.fixture(scope="module")
def twin():
    return MetaRegression()


def assert_rows(table, expected, tolerance=3e-4):
    np.testing.assert_allclose(table[FIVE].to_numpy(float), np.array(expected), rtol=tolerance, atol=tolerance)


def assert_drawn(row, expected, draws):
    """The error of a 5% point is about twice that of a mean."""
    assert list(row[FIVE]) == approx(expected, abs=4.5 * 2.2 * expected[-1] / np.sqrt(draws))


def test_population(exact, twin):
    table = exact.population(0.9)
    assert list(table.index) == ["mu", "tau", "dose", "arm[b]", "arm[c]"]
    assert_rows(table, [twin.five(twin.centre()), twin.of_tau(twin.tau), *map(twin.five, np.eye(4 + J)[1:4])])
    assert_rows(exact.population(0.9, scale=10), 10 * table)
    ratios = exact.population(0.9, scale="exp")
    np.testing.assert_allclose(ratios.drop("tau").iloc[:, :3], np.exp(table.drop("tau").iloc[:, :3]))
    assert ratios.drop("tau")[["mean", "sd"]].isna().all(axis=None)
    assert ratios.loc["tau"].equals(table.loc["tau"])


def test_groups_and_weights(exact, twin):
    table, variance = exact.groups(prob=0.9), STUDIES["se"].to_numpy() ** 2
    assert_rows(table, [twin.five(twin.theta(j)) for j in range(J)])
    precision = 1 / (variance + twin.tau[:, None] ** 2)
    assert list(table["shrinkage"]) == approx(twin.weights @ (variance * precision), abs=1e-4)
    assert list(table["observed"]) == list(STUDIES["y"])
    assert list(exact.groups(scale=10)["observed"]) == approx(10 * STUDIES["y"])
    assert list(exact.weights()) == approx(twin.weights @ (precision / precision.sum(axis=1)[:, None]), abs=1e-5)


def test_new_group_and_means(exact, twin):
    assert_rows(exact.new_group(0.9), [twin.five(twin.centre(), twin.tau**2)])
    assert_rows(exact.new_group(0.9, dose=55, arm="c"), [twin.five(twin.centre(dose=55, b=0, c=1), twin.tau**2)])
    assert_rows(exact.means(prob=0.9), [twin.five(twin.centre())])
    table = exact.means("arm", {"dose": [10, 50]}, 0.9)
    assert list(table.index) == [(arm, dose) for arm in "abc" for dose in (10, 50)]
    assert_rows(table, [twin.five(twin.centre(dose=dose, b=arm == "b", c=arm == "c")) for arm, dose in table.index])
    assert_rows(exact.means("arm", {"dose": [10, 50]}, 0.9, scale=3), 3 * table)


def test_the_reference_changes_the_coefficients_alone(exact, twin):
    other, unit = studies(reference={"arm": "c"}).exact(), np.eye(4 + J)
    assert_rows(other.population(0.9).loc[["arm[a]", "arm[b]"]], [twin.five(-unit[3]), twin.five(unit[2] - unit[3])])
    assert_rows(other.groups(), exact.groups()[FIVE])


def test_joint_test(exact, twin):
    table, draws = exact.joint_test(), twin.draws()
    assert table["df"].to_dict() == {"dose": 1, "arm": 2}
    for term, columns in {"dose": [1], "arm": [2, 3]}.items():
        mean = draws[:, columns].mean(axis=0)
        root = np.linalg.cholesky(np.atleast_2d(np.cov(draws[:, columns].T)))
        distances = (np.linalg.solve(root, (np.vstack([0 * mean, draws[:, columns]]) - mean).T) ** 2).sum(axis=0)
        tail = max(np.mean(distances[1:] >= distances[0]), stats.chi2(len(columns)).sf(distances[0]))
        assert table.loc[term, "chi2"] == approx(distances[0], rel=4.5 * 2 / np.sqrt(4000))
        assert table.loc[term, "p_value"] == approx(tail, abs=4.5 * np.sqrt(tail / 4000))
    assert exact.joint_test("arm").equals(table.loc[["arm"]])


def test_with_few_rows_the_joint_test_has_the_heavier_tail_of_students_t():
    x, y = np.arange(6.0), [0.1, 1.9, 1.2, 3.6, 3.3, 5.0]
    pooled = hm.normal_normal(value=y, group=range(6), covariates={"x": x}, pooling="complete").exact()
    row, tail = pooled.joint_test().loc["x"], stats.linregress(x, y).pvalue
    error = 4.5 * np.sqrt(tail / 4000)
    assert row["p_value"] == approx(tail, abs=error)
    assert stats.chi2(1).sf(row["chi2"]) < tail - error


def test_residual_i_squared_allows_for_the_covariates(exact, twin):
    w, x = np.diag(STUDIES["se"] ** -2), twin.x
    typical = (J - 4) / np.trace(w - w @ x @ np.linalg.solve(x.T @ w @ x, x.T @ w))
    assert_rows(exact.heterogeneity(0.9), [twin.of_tau(twin.tau), twin.of_tau(twin.tau**2 / (twin.tau**2 + typical))])
    assert_rows(exact.heterogeneity(scale=5), exact.heterogeneity().mul([5, 1], axis=0))


def test_predictions(exact, twin):
    rows = pd.DataFrame({"group": [4, 99, 99], "se": [0.5, 2, 1], "dose": [60, 20, 20], "arm": ["b", "a", "a"]})
    seen, new = twin.theta(4), twin.centre(dose=20, b=0, c=0)
    table = exact.predict(rows, 0.9)
    assert list(table["seen"]) == [True, False, False]
    assert_rows(table, [twin.five(seen, 0.25), twin.five(new, twin.tau**2 + 4), twin.five(new, twin.tau**2 + 1)])
    assert_rows(exact.predict(rows[:2], 0.9, effect=True), [twin.five(seen), twin.five(new, twin.tau**2)])
    expected = twin.five(seen + 2 * new, 4 * twin.tau**2 + 5.25)
    assert_drawn(exact.predict_total(rows, 0.9), expected, 40_000)
    total = exact.predict_total(rows, 0.95)
    assert list(total[["at_least", "at_most"]]) == approx(expected[1:3], abs=10 * expected[-1] / np.sqrt(40_000))
    assert total["unseen_rows"] == 2


def test_exceedance_compares_with_the_centre_at_the_mean_covariates(exact, twin):
    above = np.array([twin.above(twin.theta(j) - twin.centre()) for j in range(J)])
    table = exact.exceedance()
    assert list(table["probability"]) == approx(above, abs=2e-4)
    assert list(table["fdr"]) == approx([1 - above[above >= own].mean() for own in above], abs=2e-4)
    assert list(exact.exceedance(below=True)["probability"]) == approx(1 - above, abs=2e-4)
    assert list(exact.exceedance(2)["probability"]) == approx(
        [twin.above(twin.theta(j), 2) for j in range(J)], abs=2e-4
    )
    margins = [twin.above(row, 0.3) for row in twin.gaps]
    assert list(exact.exceedance(0.3, adjusted=True)["probability"]) == approx(margins, abs=2e-4)


@pytest.mark.parametrize("adjusted", [False, True])
def test_ranks(exact, twin, adjusted):
    draws = twin.draws()
    ranks = stats.rankdata(-(draws @ twin.gaps.T if adjusted else draws[:, 4:]), axis=1)
    table, error = exact.ranks(prob=0.8, top=3, adjusted=adjusted), 4.5 * 0.5 / np.sqrt(16_000)
    for name, event in {"p_highest": ranks == 1, "p_lowest": ranks == J, "p_top": ranks <= 3}.items():
        assert list(table[name]) == approx(event.mean(axis=0), abs=error)
    for name, prob in {"lower": 0.1, "median": 0.5, "upper": 0.9}.items():
        assert ((ranks < table[name].to_numpy()).mean(axis=0) < prob + error).all()
        assert ((ranks <= table[name].to_numpy()).mean(axis=0) > prob - error).all()


def test_losses_and_contrasts(exact, twin):
    theta = twin.draws()[:, 4:]
    for best, loss in {
        "highest": theta.max(axis=1)[:, None] - theta,
        "lowest": theta - theta.min(axis=1)[:, None],
    }.items():
        assert list(exact.expected_loss(best)) == approx(loss.mean(axis=0), abs=4.5 * loss.std(axis=0).max() / 126)
    for table, row in [
        (exact.contrast(1, 9, prob=0.9), twin.theta(1) - twin.theta(9)),
        (exact.contrast("b", "a", prob=0.9, covariate="arm"), np.eye(4 + J)[2]),
    ]:
        assert_drawn(table.loc["difference"], twin.five(row), 40_000)
        assert list(table["probability"]) == approx([twin.above(row)], abs=4.5 * 0.5 / 200)


def test_outliers_and_loo(exact, twin):
    expected = []
    for j, (y, se) in enumerate(STUDIES[["y", "se"]].to_numpy()):
        others, row = MetaRegression(np.arange(J) != j), np.append(twin.x[j], np.zeros(J))
        weights, means, sds = others.mixture(row, others.tau**2 + se**2)
        elpd, upper = np.log(weights @ stats.norm.pdf(y, means, sds)), weights @ stats.norm.sf(y, means, sds)
        shift = (twin.weights @ twin.mean - weights @ others.mean) @ twin.centre()
        weights, means, sds = twin.mixture(row)
        variance = twin.tau**2 + se**2
        fit = weights @ (stats.norm.logpdf(y, means, np.sqrt(variance)) - sds**2 / (2 * variance))
        expected.append([elpd, 1 - upper, upper, 2 * min(upper, 1 - upper), shift, fit - elpd])
    table = exact.outliers().assign(elpd=exact.loo())
    columns = ["elpd", "lower_tail", "upper_tail", "p_value", "centre_shift", "influence"]
    np.testing.assert_allclose(table[columns], expected, atol=5e-4)
    p_value = table["p_value"].to_numpy()
    q_value = [min(J * other / (p_value <= other).sum() for other in p_value[p_value >= own]) for own in p_value]
    assert list(table["q_value"]) == approx(q_value)
    for cut in (min(p_value) + min(q_value)) / 2, (min(q_value) + 1) / 2:
        assert list(exact.outliers(fdr=cut)["outlier"]) == [own <= cut for own in q_value]


def test_the_columns_of_compare(exact, twin):
    row = hm.compare(own=exact, pooled=studies().replace(pooling="complete"), prob=0.9).loc["own"]
    widths = [np.ptp(twin.five(twin.theta(j))[1:3]) for j in range(J)]
    expected = [J * stats.sem(exact.loo()), twin.five(twin.centre())[0], twin.of_tau(twin.tau)[0], np.mean(widths)]
    assert list(row[["se", "mu", "tau", "interval_width"]]) == approx(expected, abs=3e-4)


def test_sensitivity_states_the_largest_move_of_a_limit(exact):
    result, limits = exact.sensitivity(0.9), []
    for name in result.table.index.unique("prior"):
        refit = exact if name == "this model's" else exact.model.replace(priors={"tau": name.split(" ~ ")[1]}).exact()
        rows = pd.concat([refit.population(0.9)[:2], refit.new_group(0.9)]).iloc[:, :3]
        np.testing.assert_allclose(result.table.xs(name, level="prior"), rows, atol=5e-3)
        limits.append(rows.drop("tau")[["lower", "upper"]])
    limits = pd.concat(limits).groupby(level=0)
    moves = (limits.max() - limits.min()).max(axis=1) / limits.apply(lambda own: min(own["upper"] - own["lower"]))
    assert f"by up to {moves.max():.0%} of" in result.statement
    assert result.prior_driven == (moves.max() > 0.25)


# Growth, with the variance parameters known

KNOWN = {"tau_intercept": 2.0, "tau_slope": 0.6, "rho": 0.8, "sigma": 1.5}
SPREAD = np.array([[4, 0.96], [0.96, 0.36]])
TIMES = [[0, 1, 2, 3], [0, 2, 5], [4, 5, 6], [1, 6], [5], [0, 3, 4, 6], [2, 3], [0, 1, 6], [1, 2, 4]]
DIET = np.array([0.0, 1, 3, 0, 2, 1, 4, 2, 3])
CHILD, TIME = np.repeat(np.arange(9), [len(times) for times in TIMES]), np.concatenate(TIMES).astype(float)
HEIGHT = np.random.default_rng(5).normal(10 + CHILD % 4 + (1 + 0.4 * DIET[CHILD] + 0.5 * (CHILD % 3)) * TIME, 1.5)


def growth(**options):
    rows = {"child": CHILD, "time": TIME, "height": HEIGHT, "diet": DIET[CHILD]}
    return hm.linear_growth(rows, value="height", time="time", group="child", covariates=["diet"], origin=8, **options)


class Lines:
    """The joint normal of the four coefficients and the nine (intercept, slope) pairs."""

    def __init__(self, kept=slice(None)):
        gaps = np.vstack([self.line(j) - self.centre(DIET[j]) for j in range(9)])
        rows = np.array([[1, time - 8] @ self.line(j) for j, time in zip(CHILD, TIME, strict=True)])[kept]
        prior = gaps.T @ linalg.block_diag(*[np.linalg.inv(SPREAD)] * 9) @ gaps
        self.covariance = np.linalg.inv(prior + rows.T @ rows / 1.5**2)
        self.mean = self.covariance @ rows.T @ HEIGHT[kept] / 1.5**2

    def line(self, j):
        return np.eye(22)[4 + 2 * j : 6 + 2 * j]

    def centre(self, diet):
        return np.eye(22)[:2] + diet * np.eye(22)[2:4]

    def normal(self, row, extra_variance=0.0):
        return stats.norm(row @ self.mean, np.sqrt(row @ self.covariance @ row + extra_variance))

    def five(self, row, extra_variance=0.0):
        normal = self.normal(row, extra_variance)
        return [*normal.ppf([0.5, 0.05, 0.95]), normal.mean(), normal.std()]


@pytest.fixture(scope="module")
def known():
    """Priors so narrow that the variance parameters are known, though groups can still be left out."""
    return growth(priors={name: p.Uniform(x - 1e-5, x + 1e-5) for name, x in KNOWN.items()}).exact()


def test_growth_tables(known):
    twin, given, at_two = Lines(), known.conditional(KNOWN), np.array([1, -6])
    assert_rows(given.groups(prob=0.9), [twin.five(row) for j in range(9) for row in twin.line(j)])
    assert_rows(given.new_group(0.9, diet=3), list(map(twin.five, twin.centre(3), np.diag(SPREAD))))
    assert_rows(given.means(at={"time": 2, "diet": 3}, prob=0.9), [twin.five(at_two @ twin.centre(3))])
    rows = {"child": [2, 50], "time": [2, 2], "diet": [3, 1]}
    new = twin.five(at_two @ twin.centre(1), at_two @ SPREAD @ at_two + 1.5**2)
    assert_rows(given.predict(rows, 0.9), [twin.five(at_two @ twin.line(2), 1.5**2), new])
    assert given.heterogeneity()["median"].to_dict() == approx({"sd_intercept": 2, "sd_slope": 0.6})
    slope, intercept = np.polyfit(TIME[CHILD == 1] - 8, HEIGHT[CHILD == 1], 1)
    assert list(given.groups().loc[1, "observed"]) == approx([intercept, slope])


@pytest.mark.parametrize(
    ("asked", "weights"), [({}, [0, 1]), ({"parameter": "intercept"}, [1, 0]), ({"time": 2}, [1, -6])]
)
def test_growth_exceedance_compares_with_the_centre_at_the_mean_covariates(known, asked, weights):
    twin = Lines()
    expected = [twin.normal(weights @ (twin.line(j) - twin.centre(DIET.mean()))).sf(0) for j in range(9)]
    assert list(known.conditional(KNOWN).exceedance(**asked)["probability"]) == approx(expected, abs=1e-6)


def test_growth_shrinkage_is_the_share_of_the_populations_variance_that_is_left(known):
    expected, old = [], []
    for times in TIMES:
        z = np.column_stack([np.ones(len(times)), np.subtract(times, 8)])
        left = np.linalg.inv(np.linalg.inv(SPREAD) + z.T @ z / 1.5**2)
        expected += list(np.diag(left) / np.diag(SPREAD))
        old += list(np.diag(left @ np.linalg.inv(SPREAD)))
    # On these data the diagonal of the shrinkage matrix would be no share.
    assert max(old) > 1
    assert list(known.conditional(KNOWN).groups()["shrinkage"]) == approx(expected)


def test_growths_outlier_test_has_a_degree_of_freedom_for_each_effect_that_the_rows_identify(known):
    whole, slopes, scores = [], [], []
    for j in range(9):
        others, own = Lines(j != CHILD), j == CHILD
        z = np.column_stack([np.ones(own.sum()), TIME[own] - 8])
        rows = z @ others.line(j)
        covariance = rows @ others.covariance @ rows.T + 1.5**2 * np.eye(own.sum())
        residual = HEIGHT[own] - rows @ others.mean
        scores.append(stats.multivariate_normal(cov=covariance).logpdf(residual))
        fitted = z @ np.linalg.lstsq(z, residual)[0]
        whole.append(stats.chi2(min(own.sum(), 2)).sf(fitted @ np.linalg.solve(covariance, fitted)))
        slope = np.linalg.pinv(z)[1]
        slopes.append(stats.norm.cdf(slope @ residual / np.sqrt(slope @ covariance @ slope)) if len(z) > 1 else np.nan)
    assert list(known.outliers()["p_value"]) == approx(whole, abs=1e-4)
    assert list(known.outliers("slope")["lower_tail"]) == approx(slopes, abs=1e-4, nan_ok=True)
    assert list(known.loo()) == approx(scores, abs=1e-4)


def test_raw_rows_have_i_squared_and_shrinkage_from_sigma():
    model = hm.normal_normal(value=HEIGHT[:12], group=np.arange(12) // 3)
    given = model.exact().conditional(tau=2, sigma=3)
    assert given.heterogeneity().loc["I2", "median"] == approx(4 / (4 + 9 / 3))
    assert list(given.groups()["shrinkage"]) == approx([3 / 7] * 4)
