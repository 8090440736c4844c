"""Leaving out rows or the levels of any factor, against dense algebra and against fits without them."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import hiermodels as hm
from hiermodels.questions import cross_validation


@pytest.fixture(scope="module")
def rows():
    rng, position = np.random.default_rng(0), np.arange(144)
    rows = pd.DataFrame({"region": position // 12, "site": position // 4, "rater": rng.integers(10, size=144)})
    rows["x"], rows["n"] = rng.normal(size=144), 12
    eta = 0.5 * rows["x"] + sum(rng.normal(0, 0.5, 36)[rows[name]] for name in ("region", "site", "rater"))
    return rows.assign(y=rng.normal(eta, 0.7), k=rng.binomial(12, special.expit(0.6 * eta)))


def dense_scores(fit, rows, factors, units):
    """Given the spreads, the rows are jointly normal. Returns each unit's score, and its Monte Carlo error."""
    draws = fit.to_idata().posterior
    spreads = np.array([draws[name].to_numpy().ravel()[::4] for name in ["sigma", *factors]]).T
    same = [np.eye(len(rows))] + [np.equal.outer(*[rows[column].to_numpy()] * 2) for column in factors.values()]
    design, log_densities = np.column_stack([np.ones(len(rows)), rows["x"]]), []
    unit = np.unique(units, return_inverse=True)[1]
    within = np.equal.outer(unit, unit)
    for own in spreads:
        precision = np.linalg.inv(np.tensordot(own**2, same, 1) + 1e5 * design @ design.T)
        pull = precision @ rows["y"].to_numpy()
        # With the entries between units at zero, one factorisation serves every unit's block.
        lower = np.linalg.cholesky(precision * within)
        terms = np.log(np.diag(lower) ** 2 / (2 * np.pi)) - linalg.solve_triangular(lower, pull, lower=True) ** 2
        log_densities.append(np.bincount(unit, terms))
    weights = np.exp(-np.array(log_densities) / 2)
    return -np.log(weights.mean(axis=0)), weights.std(axis=0) / weights.mean(axis=0) / np.sqrt(len(weights))


NESTED = "y ~ x + (1 | region/site)", {"tau[1|region]": "region", "tau[1|region:site]": "site"}
CROSSED = "y ~ x + (1 | site) + (1 | rater)", {"tau[1|site]": "site", "tau[1|rater]": "rater"}


@pytest.mark.parametrize(("model", "by"), [(NESTED, "row"), (NESTED, "region"), (CROSSED, "row"), (CROSSED, "rater")])
def test_measurements_against_dense_algebra(rows, model, by):
    fit = hm.multilevel(rows, model[0]).fit(seed=1)
    table = fit.loo(by, details=True)
    expected, error = dense_scores(fit, rows, model[1], rows.index if by == "row" else rows[by])
    found = table["elpd"].sort_index().to_numpy()
    # Our own weights also vary with the coefficients and the other factors, which have an effective 400 draws or more.
    own_error = np.sqrt(len(rows) / len(table) / 16 / 400)
    assert (np.abs(found - expected) < 4 * np.hypot(error, own_error)).all()
    assert table["reliable"].all() and table["pareto_k"].notna().all()


@pytest.mark.parametrize(("by", "units"), [("row", [5, 77]), ("region", [0, 7])])
def test_counts_against_fits_without_the_unit(rows, by, units):
    options = {"formula": "k ~ x + (1 | region/site)", "family": "binomial", "trials": "n"}
    model = hm.multilevel(rows, **options)
    scores = model.fit(seed=1).loo(by)
    for unit in units:
        is_out = (rows.index if by == "row" else rows[by]) == unit
        others, out = hm.multilevel(rows[~is_out], priors=model.priors, **options).fit(seed=2), rows[is_out]
        risks = others.predict_draws(out, 40_000, effect=True, seed=1).to_numpy()
        chances = stats.binom.pmf(out["k"].to_numpy(), 12, risks).prod(axis=1)
        error = chances.std() / chances.mean() * np.sqrt(2 / len(chances))
        assert abs(scores[unit] - np.log(chances.mean())) < 4 * np.hypot(error, 1 / np.sqrt(4000))


def test_many_units_are_scored_in_blocks_and_the_worst_are_diagnosed(rows, monkeypatch):
    spoilt = rows.assign(y=rows["y"] + 9 * (rows.index == 50))
    model = hm.multilevel(spoilt, CROSSED[0])
    with pytest.warns(UserWarning, match=r"Pareto k is too high for 1 of 144 \(row 50"):
        whole = model.fit(seed=1).loo("row", details=True)
    for name, value in {"MOST_DIAGNOSED": 30, "MOST_DIAGNOSED_ROWS": 24, "BLOCK_ROWS": 40}.items():
        monkeypatch.setattr(cross_validation, name, value)
    with pytest.warns(UserWarning, match=r"\(row 50"):
        parts = model.fit(seed=1).loo("row", details=True)
    assert 5 < parts["pareto_k"].notna().sum() <= 24
    # Each row's weights have an sd below 0.5, and 1,000 draws.
    assert (abs(parts["elpd"] - whole["elpd"]).drop(50) < 4 * 0.5 / np.sqrt(1000)).all()


def test_models_with_other_factors_are_compared_by_row(rows):
    fits = {
        "crossed": hm.multilevel(rows, CROSSED[0]).fit(seed=1),
        "raters": hm.multilevel(rows, "y ~ x + (1 | rater)"),
    }
    table = hm.compare(fits, by="row")
    assert table.index.tolist() == ["crossed", "raters"] and table["pareto_k"].max() < 0.7
    assert table.loc["crossed", "elpd"] == pytest.approx(fits["crossed"].loo("row").sum())
    with pytest.raises(hm.DataError, match="'x' is a number"):
        fits["crossed"].loo("x")
