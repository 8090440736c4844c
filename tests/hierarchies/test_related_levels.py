"""neighbours= and similarity=, against covariances that are built densely from their definitions."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hiermodels as hm
from benchmarks import correlated
from hiermodels.data import relations
from hiermodels.engines.general import whitening
from hiermodels.inference import nuts
from hiermodels.maths.arrays import weighted_quantiles
from hiermodels.populations.related import Dependence
from hiermodels.questions.validation import PROBS, standard_scores

# A chain of five, a pair, and an island. The chain's last area has no rows.
NAMES = ["Angus", "Banff", "Clyde", "Dundee", "Elgin", "Fife", "Glasgow", "Harris"]
NUMBERED = pd.DataFrame([(0, 1), (1, 2), (2, 3), (3, 4), (5, 6), (7, 7)], columns=["a", "b"])
PAIRS = NUMBERED.map(NAMES.__getitem__)
COUNTS = pd.DataFrame({"area": np.delete(NAMES, 4), "cases": [0, 1, 4, 7, 2, 5, 3], "expected": 2.5})


def on_the_map(neighbours=PAIRS, rows=COUNTS, formula="cases ~ 1 + (1 | area)", **options):
    options = {"family": "poisson", "expected": "expected", "totals": "keep"} | options
    return hm.multilevel(rows, formula, neighbours={"area": neighbours}, **options)


def assert_agrees(fit, values, log_weights):
    weights = special.softmax(log_weights)
    worth, posterior = 1 / (weights @ weights), fit.idata["posterior"]
    assert worth > 500 and fit.diagnostics.ok
    for key, own in values.items():
        draws = posterior[key] if isinstance(key, str) else posterior[key[0]].loc[:, :, key[1]]
        assert (
            np.abs(standard_scores(draws.to_numpy(), weighted_quantiles(own, weights, PROBS), PROBS, worth)).max() < 4.2
        )


@pytest.mark.parametrize("seed", range(4))
def test_a_map_s_sparse_form_is_its_definition(seed):
    pairs, rng = correlated.random_map(60, np.random.default_rng(seed), 1.2), np.random.default_rng(0)
    found = Dependence(relations.read("neighbours", pairs, "area", pd.RangeIndex(60)).in_order(pd.RangeIndex(60)))
    wanted, basis, precision = correlated.map_covariance(pairs), found.basis.toarray(), found.precision.toarray()
    assert len(np.unique(found.parts)) > 1 and basis @ np.linalg.solve(precision, basis.T) == pytest.approx(
        wanted, abs=1e-9
    )
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])
    assert np.abs(np.cov(found.effects(found.draw(20_000, rng)).T) - wanted).max() < 5 * wanted.max() * np.sqrt(
        2 / 20_000
    )


@pytest.fixture(scope="module")
def fit():
    return on_the_map(priors={"Intercept": hm.priors.Normal(0, 0.5)}).fit(2000, seed=1)


def test_counts_on_a_map_have_the_posterior_of_the_weighted_prior(fit):
    rng, count = np.random.default_rng(0), 1_000_000
    tau, share, intercept = rng.exponential(1, count), rng.random(count), rng.normal(0, 0.5, count)
    structured = rng.multivariate_normal(np.zeros(8), correlated.map_covariance(NUMBERED), count, method="eigh").T
    effects = tau * (np.sqrt(share) * structured + np.sqrt(1 - share) * rng.standard_normal((8, count)))
    rates = 2.5 * np.exp(intercept + np.delete(effects, 4, axis=0))
    values = {"tau[1|area]": tau, "structured[area]": share} | {("1|area", NAMES[k]): effects[k] for k in (0, 4, 5, 7)}
    assert_agrees(fit, values, stats.poisson.logpmf(COUNTS["cases"].to_numpy()[:, None], rates).sum(axis=0))


def test_the_tables_have_every_area_of_the_map(fit):
    shapes = pd.DataFrame({"area": NAMES})
    for table in fit.groups(), fit.standardized(), fit.exceedance(0), fit.ranks():
        assert sorted(table.index) == NAMES and len(shapes.merge(table, on="area")) == 8
    assert fit.standardized().loc["Elgin", "verdict"] == "no data" and len(fit.loo(details=True)) == 7
    assert repr(fit.groups(scale="exp")).endswith("The table shows exp(that).") and "exp(" not in repr(fit.groups())
    assert fit.predict({"area": ["Elgin"], "expected": [3]})["seen"].all()
    assert "borrow from the whole map alone: 'Harris'" in " ".join(fit.model.notes)


def test_a_saved_fit_holds_its_map(fit, tmp_path):
    again = hm.load(fit.save(tmp_path / "fit.nc"))
    assert again.model == fit.model and again.groups().equals(fit.groups())
    assert fit.model != on_the_map(PAIRS.replace({"b": {"Banff": "Clyde"}}), priors=dict(fit.model.priors))
    integrator, u = fit.solution.integrator, fit.run.unconstrained[0, :20]
    assert integrator.free_from_named(u[:, :2], integrator.named_free(u)) == pytest.approx(u[:, 2:], abs=1e-7)


def test_a_large_map_s_linearised_coordinates_give_the_same_density():
    """The graph is the small map's. Its Jacobian is checked by differences."""
    rows, pairs = correlated.area_counts(40, np.random.default_rng(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whitening, "UPDATES_ANYWAY", 0)
        patch.setattr(whitening, "UPDATES_A_ROW", 0)
        fit = on_the_map(pairs, rows).fit(500, seed=1)
    integrator, u = fit.solution.integrator, fit.run.unconstrained[0, :30]
    assert not len(integrator.graph_inputs()["targets"]) and fit.diagnostics.ok and fit.validate().ok
    assert np.ptp(nuts.Sampler(integrator).log_density(u) - integrator.log_posterior(u)) < 1e-6
    size, spreads = integrator.layout.size, integrator.layout.spreads(integrator.parameters.constrain(u[:1]))
    terms, log_jacobian = integrator.whitening.terms(spreads.repeat(size + 1, 0), 1e-5 * np.eye(size + 1, size, -1))
    assert np.linalg.slogdet((terms[1:] - terms[0]) / 1e-5)[1] == pytest.approx(log_jacobian[0], abs=1e-3)


def dense_likelihoods(rows, tree, tau, share, variances):
    """With the flat coefficients integrated out, and each species' log density given the others, for one row each."""
    same, x, y = rows["species"].to_numpy(), np.column_stack([np.ones(len(rows)), rows["x"]]), rows["y"].to_numpy()
    structure = (1 - share[:, None, None]) * np.equal.outer(same, same) + share[:, None, None] * tree[
        np.ix_(same, same)
    ]
    inverse = np.linalg.inv(tau[:, None, None] ** 2 * structure + variances[:, :, None] * np.eye(len(rows)))
    information = x.T @ inverse @ x
    projection = inverse - inverse @ x @ np.linalg.solve(information, x.T @ inverse)
    whole = (np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(information)[1] - projection @ y @ y) / 2
    precisions = np.einsum("pii->pi", projection)
    return whole, stats.norm.logpdf(projection @ y / precisions, 0, precisions**-0.5)


@pytest.mark.parametrize(("species", "each", "se"), [(10, 2, None), (20, 1, None), (12, 1, "se")])
def test_measurements_on_a_phylogeny_have_the_dense_posterior(species, each, se):
    rng, count = np.random.default_rng(0), 30_000
    rows, tree = correlated.traits(species, each, rng)
    rows["se"] = rng.uniform(0.3, 1, len(rows))
    fit = hm.multilevel(rows, "y ~ x + (1 | species)", similarity={"species": 3 * tree}, se=se).fit(2000, seed=1)
    scale = 2.5 * np.sqrt(rows["y"].var() + (np.mean(rows["se"] ** 2) if se else 0))
    (tau, sigma), share = rng.exponential(scale / 2, (2, count)), rng.random(count)
    variances = rows["se"].to_numpy()[None] ** 2 if se else sigma[:, None] ** 2
    whole, left_out = dense_likelihoods(rows, tree.to_numpy(), tau, share, variances)
    whole += (tau + sigma * (not se)) / scale
    assert_agrees(fit, {"tau[1|species]": tau, "structured[species]": share} | ({} if se else {"sigma": sigma}), whole)
    assert fit.groups()["shrinkage"].between(0, 1).all()
    if each == 1:
        wanted = special.logsumexp(whole) - special.logsumexp(whole[:, None] - left_out, axis=0)
        assert np.abs(fit.loo(details=True)["elpd"] - wanted).median() < 0.04


def test_with_one_row_a_species_maximum_likelihood_gives_pagel_s_lambda():
    rows, tree = correlated.traits(40, 1, np.random.default_rng(3))
    x, shares, heights = np.column_stack([np.ones(40), rows["x"]]), np.linspace(0, 0.999, 1000), []
    for share in shares:
        lower = np.linalg.cholesky((1 - share) * np.eye(40) + share * tree.to_numpy())
        squares = np.linalg.lstsq(np.linalg.solve(lower, x), np.linalg.solve(lower, rows["y"]))[1].item()
        heights.append(-20 * np.log(squares) - np.log(np.diag(lower)).sum())
    found = hm.multilevel(rows, "y ~ x + (1 | species)", similarity=tree).empirical_bayes().population()["median"]
    assert 0.1 < shares[np.argmax(heights)] == pytest.approx(found["structured[species]"], abs=0.003)


def test_simulated_effects_follow_the_map():
    model = hm.multilevel(COUNTS.assign(se=0.01), "cases ~ 1 + (1 | area)", se="se", neighbours=PAIRS, totals="keep")
    values = {"Intercept": 0, "tau[1|area]": 2, "structured[area]": 0.8}
    drawn = np.array([model.simulate(values, {"area": NAMES, "se": [0.01] * 8}, seed=k)["cases"] for k in range(250)])
    wanted = 4 * (0.2 * np.eye(8) + 0.8 * correlated.map_covariance(NUMBERED))
    sds = np.sqrt(np.diag(wanted))
    assert np.abs((drawn.T @ drawn / 250 - wanted) / np.outer(sds, sds)).max() < 4 * np.sqrt(2 / 250)


def test_the_joint_graph_has_the_map_s_density():
    graph, rng = on_the_map().to_pymc(), np.random.default_rng(0)
    density = graph.compile_fn(
        graph.potentiallogp, inputs=graph.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    order, structure = [0, 1, 2, 3, 5, 6, 7, 4], correlated.map_covariance(NUMBERED)
    effects = rng.multivariate_normal(np.zeros(8), structure)
    found = density(graph.initial_point() | {"area structured offset": effects[order]})
    assert found == pytest.approx(-effects @ np.linalg.pinv(structure, 1e-9) @ effects / 2)


def test_every_form_of_a_map_reads_alike():
    links = PAIRS[PAIRS["a"] != PAIRS["b"]]
    both = pd.concat([links, links.rename(columns={"a": "b", "b": "a"})])
    lists = {name: both["b"][both["a"] == name].tolist() for name in NAMES}
    matrix = pd.DataFrame({name: np.isin(NAMES, own) * 1 for name, own in lists.items()}, NAMES)
    texts = [
        links.to_csv(),
        links.to_csv(index=False, sep=";"),
        "a,b\n" + links.to_csv(index=False, header=False) + "Harris,\n",
        matrix.to_csv(),
    ]
    wanted = on_the_map().hierarchy.layout.largest.relation
    for given in [links, both, lists, matrix, links.to_numpy(), *map(io.StringIO, texts)]:
        found = on_the_map(given).hierarchy.layout.largest.relation
        assert found.labels.equals(wanted.labels) and set(map(frozenset, found.values)) == set(
            map(frozenset, wanted.values)
        )


def test_a_matrix_is_read_by_its_labels():
    rows, tree = correlated.traits(6, 2, np.random.default_rng(0))
    shuffled = tree.iloc[[3, 1, 0, 5, 4, 2], ::-1]
    for given in shuffled, io.StringIO(shuffled.to_csv(sep=";", decimal=",")), shuffled.reset_index():
        found = hm.multilevel(rows, "y ~ x + (1 | species)", similarity=given).hierarchy.layout.largest.relation
        assert found.values == pytest.approx(tree.to_numpy())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (PAIRS.replace("Dundee", "Dundie"), "missing from neighbours= for 'area': 'Dundee'. Did you mean 'Dundie'"),
        (PAIRS.head(2), "4 of the data's 7 labels are missing"),
        ({"Angus": ["Banff"], "Banff": ["Angus"], "Clyde": []}, "labels are missing"),
        ({"Angus": ["Banff"], "Banff": []}, "not symmetric: 'Banff' is a neighbour of 'Angus'"),
        (PAIRS.assign(length=1), "must have two columns"),
        (io.StringIO(PAIRS.to_csv(index=False, header=False)), "Add a header"),
        ({name: [] for name in NAMES}, "no two areas are neighbours"),
        ({k: [] for k in range(10_001)}, "past the limit of 10,000"),
    ],
)
def test_a_bad_map_is_refused(given, message):
    with pytest.raises(hm.DataError, match=message):
        on_the_map(given)


def changed(matrix, *cells):
    matrix = matrix.copy()
    for row, column, value in cells:
        matrix.loc[row, column] = value
    return matrix


ALIKE = pd.DataFrame(0.5 + np.eye(8) / 2, NAMES, NAMES)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (changed(ALIKE, ("Angus", "Banff", 0.4)), "not symmetric: it has 0.4 for 'Angus' with 'Banff'"),
        (changed(ALIKE, ("Angus", "Banff", -0.9), ("Banff", "Angus", -0.9)), "not positive semi-definite"),
        (changed(ALIKE, ("Angus", "Banff", np.nan)), "column 'Banff', row Angus: expected a number"),
        (1 - ALIKE, "Turn distances into one"),
        (ALIKE.iloc[1:, 1:], "missing from similarity= for 'area': 'Angus'"),
        (ALIKE.iloc[:5], "must be a square matrix"),
        (ALIKE.rename(columns={"Fife": "Forth"}), "a row for 'Fife', but no column"),
        (ALIKE.to_numpy(), "needs labels"),
    ],
)
def test_a_bad_matrix_is_refused(given, message):
    with pytest.raises(hm.DataError, match=message):
        hm.multilevel(COUNTS, "cases ~ 1 + (1 | area)", family="poisson", similarity={"area": given}, totals="keep")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cases ~ 1 + (1 | x)", {}, "the formula has no term \\(1 \\| area\\)"),
        ("cases ~ 1 + (x | area)", {}, "Write the slopes apart"),
        ("cases ~ 1 + (0 + x | area)", {}, "which has none"),
        ("cases ~ 1 + (1 | area)", {"population": "student_t"}, "needs a normal population"),
        ("cases ~ 1 + (1 | area)", {"similarity": ALIKE}, "not both"),
    ],
)
def test_a_model_that_cannot_take_a_map_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        on_the_map(rows=COUNTS.assign(x=[1, 2, 3, 1, 2, 3, 1]), formula=formula, **options)


@pytest.mark.parametrize("family", ["ordinal", "gamma", "weibull", "negative_binomial"])
def test_other_families_take_a_map_beside_other_factors(family):
    rng, rows = np.random.default_rng(0), pd.DataFrame({"area": np.repeat(NAMES, 12), "home": np.arange(96) // 2})
    rows["y"] = 1 + rng.binomial(3, np.repeat([0.1, 0.2, 0.5, 0.7, 0.9, 0.5, 0.5, 0.3], 12))
    model = hm.multilevel(rows, "y ~ 1 + (1 | area) + (1 | home)", family=family, neighbours={"area": PAIRS})
    chain = model.empirical_bayes().groups("area").loc[NAMES[:5]]
    assert chain["median"].is_monotonic_increasing and chain["shrinkage"].between(0, 1).all()
