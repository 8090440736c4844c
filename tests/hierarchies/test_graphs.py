"""The PyMC graphs: the joint one, the marginal one, and the identity that ties them together."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import hiermodels as hm
from hiermodels import priors
from hiermodels.graphs import hyperpriors, ops, prior_table
from hiermodels.inference import nuts
from hiermodels.parameters import Parameters

# Python's own evaluation needs no compiling, and so also checks the machine code.
PLAIN = pytensor.compile.Mode(linker="py", optimizer=None)


def evaluator(graph, outputs):
    outputs = graph.replace_rvs_by_values(outputs)
    function = pytensor.function(graph.value_vars, outputs, mode=PLAIN, on_unused_input="ignore")
    return lambda point: function(*(point[variable.name] for variable in graph.value_vars))


def unbalanced_growth(**options):
    rows = hm.datasets.rat_growth().head(60)
    rows = rows.drop(index=[0, 1, 7, 10, 11, 12, 13, 24, 38])
    return hm.linear_growth(rows, value="weight", time="day", group="rat", origin=3, **options)


def raw_rows(**options):
    return hm.normal_normal(hm.datasets.rat_growth().head(33), value="weight", group="rat", **options)


def rats(**options):
    return hm.beta_binomial(hm.datasets.rat_tumors(), successes="tumors", trials="rats", **options)


def pumps(**options):
    return hm.gamma_poisson(hm.datasets.pumps(), events="failures", exposure="time", **options)


def normal_conditional(design, outcome, noise, prior_precision, effects):
    """The log density of all means and effects given the variances, by dense linear algebra."""
    precision = design.T @ (design / noise[:, None] ** 2) + prior_precision
    gap = effects - np.linalg.solve(precision, design.T @ (outcome / noise**2))
    return (np.linalg.slogdet(precision)[1] - gap @ precision @ gap) / 2


def log_conditional(model, v):
    """Of the effects and the means: on the link scale for counts."""
    data = model.data
    if model.family == "beta_binomial":
        a, b = v["alpha"] + data["tumors"], v["beta"] + data["rats"] - data["tumors"]
        return (stats.beta.logpdf(v["theta"], a, b) + np.log(v["theta"] * (1 - v["theta"]))).sum()
    if model.family == "gamma_poisson":
        a, b = v["alpha"] + data["failures"], v["beta"] + data["time"]
        return (stats.gamma.logpdf(v["theta"], a, scale=1 / b) + np.log(v["theta"])).sum()
    raw = "weight" in data
    member = pd.get_dummies(data["rat" if raw else "school"]).to_numpy(float)
    if model.family == "normal_normal":
        covariance, design, effects = np.array([[v["tau"] ** 2]]), member, np.r_[v["theta"], v["mu"]]
    else:
        sds, rho = np.array([v["tau_intercept"], v["tau_slope"]]), v.get("rho", 0)
        covariance = np.outer(sds, sds) * np.array([[1, rho], [rho, 1]])
        design = np.hstack([member, member * (data[["day"]].to_numpy() - 3)])
        effects = np.r_[v["intercept"], v["slope"], v["mu_intercept"], v["mu_slope"]]
    groups, size = member.shape[1], len(covariance)
    deviation = np.hstack([np.eye(groups * size), -np.kron(np.eye(size), np.ones((groups, 1)))])
    precision = deviation.T @ np.kron(np.linalg.inv(covariance), np.eye(groups)) @ deviation
    noise = np.full(len(data), v["sigma"]) if raw else data["se"].to_numpy(float)
    outcome = data["weight" if raw else "effect"].to_numpy(float)
    return normal_conditional(np.pad(design, [(0, 0), (0, size)]), outcome, noise, precision, effects)


IDENTITY = {
    "rats, textbook": hm.examples.rat_tumors,
    "rats, default": rats,
    "pumps, textbook": hm.examples.pumps,
    "pumps, default": pumps,
    "schools": hm.examples.eight_schools,
    "raw rows": raw_rows,
    "growth": unbalanced_growth,
}


@pytest.mark.parametrize("build", IDENTITY.values(), ids=IDENTITY)
def test_joint_minus_conditional_is_the_marginal(build):
    model, rng = build(), np.random.default_rng(0)
    joint, marginal = model.to_pymc(), model.to_pymc(marginal=True)
    names = [v.name for v in joint.free_RVs + joint.deterministics]
    values_at = evaluator(joint, [joint[name] for name in names])
    (effect,) = (variable for variable in joint.free_RVs if variable.ndim)
    others = [variable for variable in joint.basic_RVs if variable is not effect]
    joint_density = evaluator(joint, [joint.logp(others, jacobian=False) + joint.logp(effect)])
    offset, shape = joint.rvs_to_values[effect].name, (len(joint.coords["group"]), 2)[: effect.ndim]
    sampled = list(model.hierarchy.parameters.sampled)
    padded = evaluator(marginal, [marginal.logp(), pt.stack([marginal[name] for name in sampled])])
    link = {"beta_binomial": special.logit, "gamma_poisson": np.log}.get(model.family, np.positive)

    def marginal_at(z):
        return padded({"z": np.r_[z, 0.0] if len(z) == 1 else z})

    def linked_effects(point):
        values = dict(zip(names, values_at(point), strict=True))
        return np.concatenate([link(values[name]) for name in model.hierarchy.layout.effects])

    def log_stretch(function, x):
        steps = 1e-5 * np.eye(len(x))
        return np.linalg.slogdet([(function(x + step) - function(x - step)) / 2e-5 for step in steps])[1]

    gaps = []
    for z in rng.normal(size=(4, len(sampled))):
        density, hyperparameters = marginal_at(z)
        density = density - log_stretch(lambda z: marginal_at(z)[1], z)
        point = {offset: rng.normal(size=shape)}
        point |= {v.name: rng.normal() for v in joint.value_vars if not v.ndim}
        for name, value in zip(sampled, hyperparameters, strict=True):
            variable = joint[name]
            moved = joint.rvs_to_transforms[variable].forward(pt.constant(value), *variable.owner.inputs)
            point[joint.rvs_to_values[variable].name] = moved.eval(mode=PLAIN)

        def effects(x, point=point):
            return linked_effects(point | {offset: x.reshape(shape)})

        whole = joint_density(point)[0] - log_stretch(effects, point[offset].ravel())
        gaps.append(whole - log_conditional(model, dict(zip(names, values_at(point), strict=True))) - density)
    assert np.ptp(gaps) < 1e-5


def test_plain_sampling_of_the_joint_graph_agrees_with_fit(example, fits):
    fit = fits[example]
    with fit.model.to_pymc():
        joint = pm.sample(1000, chains=4, nuts_sampler="nutpie", random_seed=1, progressbar=False)
    ours = fit.idata["posterior"]
    assert joint["posterior"]["group"].values.tolist() == ours["group"].values.tolist()
    scores = []
    for name in ours.data_vars:
        median = ours[name].median(("chain", "draw"))
        shares = [
            (draws[name] < median.to_numpy()).transpose(..., "chain", "draw").to_numpy().astype(float)
            for draws in (ours, joint["posterior"])
        ]
        error = np.hypot(*(array_stats.mcse(share, method="mean") for share in shares))
        scores.extend(np.ravel((shares[0].mean(axis=(-2, -1)) - shares[1].mean(axis=(-2, -1))) / error))
    assert np.abs(scores).max() < stats.norm.isf(0.001 / (2 * len(scores)))


def test_the_machine_code_is_the_marginal_graph(example):
    model = getattr(hm.examples, example)()
    graph, sampler = model.to_pymc(marginal=True), nuts.Sampler(model.hierarchy.integrator)
    density = evaluator(graph, [graph.logp(), pt.grad(graph.logp(), graph.value_vars[0])])
    for z in np.random.default_rng(1).normal(size=(3, sampler.density.dimensions)) * 1.5:
        value, gradient = density({"z": z})
        steps = 1e-5 * np.eye(len(z))
        assert sampler.density(z[None])[0] == pytest.approx(value, abs=1e-8)
        assert gradient == pytest.approx((sampler.density(z + steps) - sampler.density(z - steps)) / 2e-5, abs=1e-5)


POSITIVE_PRIORS = [
    priors.HalfNormal(2),
    priors.HalfCauchy(3),
    priors.HalfStudentT(4, 2),
    priors.Exponential(0.3),
    priors.Gamma(2, 0.5),
    priors.InverseGamma(3, 2),
    priors.LogNormal(0.4, 1.5),
    priors.LogFlat(),
    priors.PowerLaw(-1.5),
    priors.Flat(),
]


@pytest.mark.parametrize("prior", [*POSITIVE_PRIORS, priors.Beta(2, 5), priors.Uniform(0, 1), priors.LKJ(3)], ids=repr)
def test_every_prior_has_one_density_in_both_graphs_and_the_grid(prior):
    x = np.array([0.05, 0.3, 0.9])
    expected = prior.log_density(x, 1 - x)
    parameters = Parameters(["x"], {}, {"x": prior}, {"x": (-1, 1) if prior.support[1] == 1 else (0, np.inf)})
    u = parameters.unconstrain({"x": x})
    marginal = prior_table.log_density(u[:, 0], *prior_table.graph_inputs(parameters)["prior_table"][0])
    with pm.Model():
        variable = hyperpriors.variable("x", prior, 0.5)
    joint = [pm.logp(variable, value).eval(mode=PLAIN) for value in x]
    assert np.ptp(marginal - parameters.log_stretch(u) - expected) < 1e-10
    assert np.ptp(joint - expected) < 1e-10


@pytest.mark.parametrize("shape", [1e-12, 0.3, 9.99, 10.01, 1e5, 1e18])
@pytest.mark.parametrize("count", [1, 6, 4e9])
def test_the_rising_factorial_and_its_gradient_keep_their_digits(shape, count):
    import mpmath

    with mpmath.workdps(60):
        a, k = mpmath.mpf(shape), mpmath.mpf(count)
        value = mpmath.loggamma(a + k) - mpmath.loggamma(a) - (k * mpmath.log(k) - k)
        slope = mpmath.digamma(a + k) - mpmath.digamma(a)
    found = ops.rising._log_rising(np.array([shape]), np.array([float(count)]), np.ones(1))
    assert found[0][0] == pytest.approx(float(value), rel=1e-11, abs=1e-11)
    assert found[1][0] == pytest.approx(float(slope), rel=1e-10)


@pytest.mark.parametrize("pooling", ["partial", "complete", "none"])
@pytest.mark.parametrize("build", [rats, pumps, raw_rows, hm.examples.rat_growth], ids=lambda f: f.__name__)
def test_every_pooling_has_a_joint_graph_that_starts_well(build, pooling):
    model = build().replace(pooling=pooling)
    graph = model.to_pymc()
    start = pm.initial_point.make_initial_point_fn(model=graph, return_transformed=True)(0)
    assert np.isfinite(evaluator(graph, [graph.logp()])(start)[0])
    assert len(graph.observed_RVs) == 1
    assert all(graph.named_vars_to_dims[name] == ("group",) for name in model.hierarchy.layout.effects)


def test_huge_counts_are_kept_exactly():
    data = {"y": [1_200_000_001, 3_000_000_007, 2_500_000_003], "n": [4_000_000_000] * 3}
    for model in (hm.beta_binomial(data, successes="y", trials="n"), hm.gamma_poisson(data, events="y", exposure="n")):
        graph = model.to_pymc()
        assert graph.rvs_to_values[graph.observed_RVs[0]].eval(mode=PLAIN).tolist() == data["y"]
        assert evaluator(graph, [graph.logp()])(graph.initial_point())[0] > -100
        assert model.fit(seed=1).validate().ok


def test_counts_survive_the_users_float32():
    data = {"y": [41_000_001, 5], "n": [90_000_001] * 2}
    models = [
        hm.beta_binomial(data, successes="y", trials="n"),
        hm.gamma_poisson(data, events="y", exposure="n"),
        hm.normal_normal(data, estimate="y", se="n", priors={"tau": priors.HalfNormal(1)}),
    ]
    with pytensor.config.change_flags(floatX="float32"):
        for graph in (model.to_pymc() for model in models):
            assert graph.rvs_to_values[graph.observed_RVs[0]].eval(mode=PLAIN).tolist() == data["y"]
            assert {variable.dtype for variable in graph.value_vars} == {"float64"}


TEXTBOOK_LINES = {
    "rat_tumors": ["theta ~ Beta(alpha, beta)", "successes ~ Binomial(<constant>, theta)"],
    "pumps": ["theta ~ Gamma(alpha, beta)", "events ~ Poisson(f(theta))"],
    "eight_schools": ["mu ~ Flat()", "tau ~ Flat()", "theta ~ Normal(mu, tau)", "estimate ~ Normal(theta, <constant>)"],
    "rat_growth": ["sigma ~ LogFlat()", "line ~ BivariateNormal(f(mu_"],
}


def test_the_graph_prints_as_the_textbook_writes_it(example):
    printed = getattr(hm.examples, example)().to_pymc().str_repr()
    assert [line for line in TEXTBOOK_LINES[example] if line not in printed] == []


def test_the_density_is_finite_where_a_proportion_rounds_to_one():
    graph = hm.beta_binomial({"y": [0, 50, 20], "n": [50] * 3}, successes="y", trials="n").to_pymc()
    density = pm.pytensorf.rewrite_pregrad(graph.logp())
    point = {v.name: np.array([-300.0, 300, 0]) if v.ndim else 1.5 for v in graph.value_vars}
    found = evaluator(graph, [density, *pt.grad(density, graph.value_vars)])(point)
    assert np.isfinite(np.hstack(found)).all()


def test_prior_predictive_lines_follow_their_population():
    proper = {"sigma": priors.HalfNormal(5), "rho": priors.Uniform(0.5, 0.9)}
    for name in ("intercept", "slope"):
        proper |= {f"mu_{name}": priors.Normal(3, 10), f"tau_{name}": priors.HalfNormal(4)}
    graph = unbalanced_growth(priors=proper).to_pymc()
    names = [*proper, "intercept", "slope"]
    v = dict(zip(names, pm.draw([graph[name] for name in names], 300, random_seed=1, mode=PLAIN), strict=True))
    first, second = ((v[name].T - v[f"mu_{name}"]) / v[f"tau_{name}"] for name in ("intercept", "slope"))
    for noise in (first, (second - v["rho"] * first) / np.sqrt(1 - v["rho"] ** 2)):
        assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001


def test_prior_predictive_draws_follow_the_priors():
    model = rats(priors={"mu": priors.Beta(2, 8), "tau": priors.HalfNormal(1)})
    with model.to_pymc():
        drawn = pm.sample_prior_predictive(2000, random_seed=1)
    prior = drawn["prior"]
    ranks = stats.beta.cdf(prior["theta"].isel(group=70), prior["alpha"], prior["beta"]).ravel()
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    rates = drawn["prior_predictive"]["successes"].isel(group=70).to_numpy() / 14
    assert abs(rates.mean() - 0.2) < 3.5 * rates.std() / np.sqrt(2000)


def test_a_user_can_add_to_the_graph_without_changing_the_model():
    model = hm.examples.eight_schools()
    with model.to_pymc() as graph:
        pm.Normal("follow_up", graph["theta"][0], 2, observed=30)
    assert "follow_up" not in model.to_pymc().named_vars
    point = graph.initial_point()
    theta, whole = evaluator(graph, [graph["theta"], graph.logp()])(point)
    plain = model.to_pymc()
    assert whole - evaluator(plain, [plain.logp()])(point)[0] == pytest.approx(stats.norm.logpdf(30, theta[0], 2))


def test_the_diagram_shows_every_variable_under_improper_priors(example):
    model = getattr(hm.examples, example)()
    source = model.diagram().source
    assert all(name in source for name in model.priors)
    assert source.count("->") == len(model.priors) + 1


def test_column_names_stay_text_in_the_diagram():
    data = {'<b>"y"': [1, 2, 3], "n\\l": [9, 9, 9], "<g>": ["a", "b", "c"]}
    source = hm.beta_binomial(data, successes='<b>"y"', trials="n\\l", group="<g>").diagram().source
    assert 'label="<b>\\"y\\"' in source
    assert "n\\\\l" in source
    assert "label=<" not in source
