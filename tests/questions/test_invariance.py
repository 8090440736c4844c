"""No answer depends on how people are split into rows, on a reference level, or on where a column's zero is.

Flat priors on the coefficients, and maximum likelihood for counts, take away the prior's small part.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import special

import hiermodels as hm

# Shrinking a failure would take hundreds of fits.
quick = settings(max_examples=3, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
seeds, zeros = st.integers(1, 10**6), st.sampled_from([-2020.0, -3.5, 60.0])
arms, kinds = st.sampled_from(["b", "c"]), st.sampled_from(["u", "v"])
pytestmark = pytest.mark.filterwarnings("ignore:fdr is withheld")


def people(seed, count=400):
    """Unbalanced, with few distinct rows, and with interactions that a reference level or a zero would show."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"g": np.arange(count) % 10, "x": rng.choice([0.0, 1, 4], count, p=[0.6, 0.25, 0.15])})
    rows["arm"], rows["kind"] = rng.choice(list("abc"), count, p=[0.5, 0.3, 0.2]), rng.choice(list("uuv"), count)
    rows["eta"] = -1.3 + 0.3 * rows["x"] * (1 + (rows["arm"] == "b")) + np.linspace(-1, 1, 10)[rows["g"]]
    rows["eta"] += 0.8 * ((rows["arm"] == "c") & (rows["kind"] == "v"))
    rows["score"] = rng.normal(9 + rows["eta"] + rng.normal(0, 0.3, 10)[rows["g"]] * rows["x"])
    return rows.assign(died=rng.binomial(1, special.expit(rows["eta"])), events=rng.poisson(np.exp(rows["eta"])), n=1)


def answers(fit, zero=0.0):
    """Each question's table, by labels that a recoding leaves alone."""
    at = {"x": 1 - zero}
    return {
        "means": fit.means(),
        "means by arm": fit.means("arm", at).droplevel("x"),
        "typical means": fit.means("kind", groups="typical"),
        "means by group": fit.means("g"),
        "contrast": fit.contrast("c", "a", covariate="arm"),
        "contrast of numbers": fit.contrast(4 - zero, -zero, covariate="x", by="arm"),
        "contrast of groups": fit.contrast(0, 9),
        "pairwise": fit.pairwise("arm", by="kind", against="a"),
        "slopes": fit.slopes("x", "arm"),
        "slopes by group": fit.slopes("x", "g"),
        "r2": fit.r2(),
        "new group": fit.new_group().loc[["theta"]],
        "groups": fit.groups("g"),
    }


def same(first, second):
    """Within Monte Carlo error: a median of 400 draws or more has one of 0.063 sd, and an interval is 3.9 sd wide."""
    for name, one in first.items():
        other = second[name].reindex(one.index)
        allowed = 4 * np.sqrt(2) * 0.063 * (one["upper"] - one["lower"]) / 3.9 + 2e-3 * abs(one["median"]) + 1e-5
        assert (abs(one["median"] - other["median"]) <= allowed).all(), name


def same_decisions(first, second):
    for ask in (lambda x: x.exceedance()["probability"], lambda x: x.ranks()["p_highest"]):
        pd.testing.assert_series_equal(ask(first), ask(second), atol=4 * np.sqrt(2 * 0.25 / 4000), rtol=0)
    priors = [fit.as_prior() for fit in (first, second)] if not first.is_fixed else []
    for prior in priors:
        assert prior.cdf(first.new_group().loc["theta", "median"]) == pytest.approx(0.5, abs=0.03)


@quick
@given(seeds, zeros, arms, kinds)
def test_measurements_under_any_coding(seed, zero, arm, kind):
    rows, formula = people(seed), "score ~ arm * x + arm * kind + (x | g)"
    first = hm.multilevel(rows, formula).fit(seed=1)
    second = hm.multilevel(rows.assign(x=rows["x"] - zero), formula, reference={"arm": arm, "kind": kind}).fit(seed=2)
    same(answers(first), answers(second, zero))
    same_decisions(first, second)
    # The root of chi2 is a distance in sds, whose Monte Carlo error grows with it.
    distances = [np.sqrt(fit.joint_test()["chi2"]) for fit in (first, second)]
    np.testing.assert_allclose(*distances, atol=0.12, rtol=0.08)


def counts(rows, family, **options):
    outcome, size = ("died", "trials") if family == "binomial" else ("events", "exposure")
    formula = f"{outcome} ~ arm * x + kind + (1 | g)"
    return hm.multilevel(rows, formula, family=family, **{size: "n"}, **options).empirical_bayes()


def same_counts(first, second, zero=0.0):
    same(answers(first), answers(second, zero))
    same_decisions(first, second)
    ratios, rates = (
        [fit.standardized().filter(like=name).set_axis(["median", "lower", "upper"], axis=1) for fit in (first, second)]
        for name in ("ratio", "rate")
    )
    same({"ratio": ratios[0], "rate": rates[0]}, {"ratio": ratios[1], "rate": rates[1]})


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@quick
@given(seeds, zeros, arms)
def test_counts_under_any_coding(family, seed, zero, arm):
    rows = people(seed)
    second = counts(rows.assign(x=rows["x"] - zero), family, reference={"arm": arm})
    same_counts(counts(rows, family), second, zero)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@quick
@given(seeds, st.integers(1, 3))
def test_counts_however_they_are_split_into_rows(family, seed, pieces):
    rows = people(seed)
    # Only some kinds of people are split further, so that rows stand for very unequal numbers.
    piece = np.random.default_rng(seed).integers(pieces, size=len(rows)) * (rows["x"] > 0)
    summed = rows.assign(piece=piece).groupby(["g", "arm", "kind", "x", "piece"], as_index=False).sum()
    same_counts(counts(rows, family), counts(summed, family))


@pytest.fixture(scope="module")
def risks():
    return counts(people(0), "binomial")


@quick
@given(seeds, st.floats(1e-3, 1e3))
def test_a_table_however_it_is_split_ordered_or_scaled(risks, seed, factor):
    rows = people(seed, 150)
    cells = rows.groupby(["arm", "kind", "x"], as_index=False)["n"].sum().sample(frac=1, random_state=seed)
    cells["weight"] = cells["n"] * factor
    for ask in (risks.means, lambda by, **options: risks.slopes("x", by, **options)):
        first, second = ask("kind", over=rows[["arm", "kind", "x"]]), ask("kind", over=cells, weights="weight")
        np.testing.assert_allclose(first["median"], second["median"], rtol=1e-6)
