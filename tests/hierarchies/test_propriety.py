"""The rules for propriety and for moments, against integrals over ever larger boxes."""

import re

import numpy as np
import pytest
from scipy import special

import hiermodels as hm

ESTIMATES = np.array([0.2, 0.9, -0.4, 1.6, 0.5, 0.1])
NOISE = np.random.default_rng(0).normal(size=60)


def rates(successes, trials=(5, 9, 4), **options):
    return hm.beta_binomial(successes=successes, trials=trials, **options)


def counts(events, **options):
    return hm.gamma_poisson(events=events, exposure=[2.0, 1, 3], **options)


def studies(count, covariate=False, **options):
    table = {"y": ESTIMATES[:count], "se": [0.3] * count, "x": np.arange(count) ** 2}
    return hm.normal_normal(table, estimate="y", se="se", covariates=["x"] * covariate, **options)


def rows(*sizes, noise=1, **options):
    group = np.arange(len(sizes)).repeat(sizes)
    return hm.normal_normal(value=ESTIMATES[group] + noise * NOISE[: len(group)], group=group, **options)


def lines(*times, noise=1, correlated=False, **options):
    group, time = np.arange(len(times)).repeat([len(own) for own in times]), np.concatenate(times)
    value = ESTIMATES[group] + ESTIMATES[::-1][group] * time + noise * NOISE[: len(group)]
    return hm.linear_growth(value=value, time=time, group=group, origin=0, correlated=correlated, **options)


FULL = [0, 1, 2, 4]
PROPER = {
    "no successes": rates([0, 0, 0]),
    "no interior group": rates([0, 9, 0]),
    "textbook, one interior group": rates([0, 3, 0], priors="textbook"),
    "flat tau, two interior groups": rates([1, 3, 0], priors={"tau": "Flat()"}),
    "proper alpha and beta": rates([0, 9, 0], priors={"alpha": "HalfCauchy(1)", "beta": "Exponential(1)"}),
    "one event": counts([0, 1, 0]),
    "events everywhere": counts([4, 1, 9]),
    "textbook, no events": counts([0, 0, 0], priors="textbook"),
    "proper mu, no events": counts([0, 0, 0], priors={"mu": "Gamma(0.5, 1)"}),
    "half-Cauchy tau for counts": counts([4, 1, 9], priors={"tau": "HalfCauchy(1)"}),
    "three studies": studies(3),
    "four studies": studies(4),
    "five studies": studies(5),
    "two studies, proper mu": studies(2, priors={"mu": "Normal(0, 1)"}),
    "one study, half-Cauchy tau": studies(1, priors={"tau": "HalfCauchy(1)"}),
    "four studies and a covariate": studies(4, covariate=True),
    "five studies and a covariate": studies(5, covariate=True),
    "one spare row": rows(2, 1, 1),
    "raw rows": rows(2, 2, 2, 2),
    "three rows pooled": rows(1, 1, 1, pooling="complete"),
    "three lines": lines(FULL, FULL, FULL),
    "four lines": lines(FULL, FULL, FULL, FULL),
    "two lines and a point": lines(FULL, FULL, [1]),
    "two lines and two points": lines(FULL, FULL, [1], [3]),
}
IMPROPER = {
    "textbook, no successes": rates([0, 0, 0], priors="textbook"),
    "textbook, no interior group": rates([0, 9, 0], priors="textbook"),
    "flat on log tau": rates([1, 3, 2], priors={"tau": "LogFlat()"}),
    "flat on log concentration": rates([1, 3, 2], priors={"concentration": "LogFlat()"}),
    "flat on concentration": rates([1, 3, 2], priors={"concentration": "Flat()"}),
    "flat on alpha and beta": rates([1, 3, 2], priors={"alpha": "Flat()", "beta": "Flat()"}),
    "no events": counts([0, 0, 0]),
    "no events, pooled": counts([0, 0, 0], pooling="complete"),
    "no events, pooled, textbook": counts([0, 0, 0], pooling="complete", priors="textbook"),
    "flat on the mean rate": counts([4, 1, 9], priors={"mu": "Flat()"}),
    "flat on log tau for counts": counts([4, 1, 9], priors={"tau": "LogFlat()"}),
    "flat on gamma's alpha and beta": counts([4, 1, 9], priors={"alpha": "Flat()", "beta": "Flat()"}),
    "flat tau, one group with events": counts([0, 3, 0], priors={"tau": "Flat()"}),
    "two studies": studies(2),
    "flat on log tau for studies": studies(6, priors={"tau": "LogFlat()"}),
    "three studies and a covariate": studies(3, covariate=True),
    "one row a group": rows(1, 1, 1, 1),
    "equal rows in each group": rows(2, 2, 2, 2, noise=0),
    "two groups of rows": rows(3, 3),
    "two lines": lines(FULL, FULL),
    "one line and two points": lines(FULL, [3], [1]),
    "two times each": lines([0, 1], [0, 2], [1, 3], [0, 3]),
    "every group on its line": lines(FULL, FULL, FULL, FULL, noise=0),
}


def is_finite(hierarchy, log_factor=lambda points: 0):
    """Whether the integral of the posterior times a factor has stopped growing between two boxes."""
    axis = np.linspace(-24, 24, {1: 481, 2: 97, 3: 33}[hierarchy.parameters.dimensions])
    offsets = np.stack(np.meshgrid(*[axis] * hierarchy.parameters.dimensions), axis=-1).reshape(
        -1, hierarchy.parameters.dimensions
    )
    u = hierarchy.parameters.start() + offsets
    with np.errstate(all="ignore"):
        terms = hierarchy.integrator.log_posterior(u) + log_factor(
            hierarchy.integrator.points(hierarchy.parameters.constrain(u))
        )
    distance = np.abs(offsets).max(axis=1)
    inner, outer = (special.logsumexp(terms[(abs(distance - at) < 3) & np.isfinite(terms)]) for at in (12, 21))
    return outer < inner - 0.5


@pytest.mark.parametrize("case", PROPER)
def test_an_accepted_posterior_has_finite_mass(case):
    hierarchy = PROPER[case].hierarchy
    assert hierarchy.impropriety is None
    assert is_finite(hierarchy)


@pytest.mark.parametrize("case", [case for case in IMPROPER if IMPROPER[case].hierarchy.parameters.dimensions])
def test_a_refused_posterior_has_infinite_mass(case):
    assert not is_finite(IMPROPER[case].hierarchy)


def pasted_cure(solve):
    with pytest.raises(hm.ImproperPosteriorError) as refusal:
        solve()
    return eval(re.search(r"priors=(\{.*\})", str(refusal.value))[1], {"hm": hm})


@pytest.mark.parametrize("case", IMPROPER)
def test_the_line_to_paste_cures_it(case):
    model = IMPROPER[case]
    cure = pasted_cure(model.fit)
    assert cure == pasted_cure(model.exact) == pasted_cure(model.to_pymc)
    assert np.isfinite(model.replace(priors=cure).exact().groups()[["lower", "median", "upper"]]).all(axis=None)


@pytest.mark.parametrize("case", PROPER)
def test_a_moment_is_reported_exactly_when_its_integral_is_finite(case):
    hierarchy = PROPER[case].hierarchy

    def size(distribution):
        mean, variance = distribution.moments()
        return (np.abs(mean) + np.sqrt(variance) * (not hierarchy.likelihood.discrete))[:, 0], (mean**2 + variance)[
            :, 0
        ]

    def parameter(name, points):
        if name in hierarchy.parameters.integrated:
            return size(hierarchy.integrator.integrated_parameter(name, points))
        return hierarchy.integrator.parameter(name, points), hierarchy.integrator.parameter(name, points) ** 2

    rules = {
        name: (hierarchy.tails.of_parameter(name), lambda p, n=name: parameter(n, p))
        for name in hierarchy.parameters.names
    }
    for name, effect in hierarchy.layout.effects.items():
        for label, query in {
            "new": hierarchy.layout.unseen(effect),
            "first": hierarchy.layout.groups(effect)[:1],
        }.items():
            claimed = tuple(hierarchy.tails.of_query(query)[:, 0])
            rules[f"{label} {name}"] = claimed, lambda p, q=query: size(hierarchy.conditional.marginal(p, q))
    for name, (claimed, moments) in rules.items():
        found = tuple(is_finite(hierarchy, lambda points, m=moments, k=k: np.log(m(points)[k])) for k in (0, 1))
        assert claimed == found, name


@pytest.mark.parametrize(("groups", "has_mean", "has_sd"), [(3, False, False), (4, True, False), (5, True, True)])
def test_tables_hold_nan_for_a_moment_that_does_not_exist(groups, has_mean, has_sd):
    exact = studies(groups).exact()
    for table in (exact.population(), exact.new_group()):
        assert table[["mean", "sd"]].notna().to_numpy().tolist() == [[has_mean, has_sd]] * len(table)
    assert exact.groups().notna().all(axis=None)


def test_correlated_growth_needs_three_groups():
    assert lines(FULL, FULL, correlated=True).hierarchy.impropriety
    assert lines(FULL, FULL, FULL, correlated=True).exact().mass_outside < 1e-5


@pytest.mark.parametrize("case", ["flat on log concentration", "flat on concentration", "flat on alpha and beta"])
def test_mass_by_range_keeps_growing_under_the_rejected_hyperpriors(case):
    assert np.diff(IMPROPER[case].mass_by_range()["log_mass"]).min() > 0.3


def test_mass_by_range_shows_a_growth_that_many_groups_make_slow():
    model = hm.examples.rat_tumors()
    proper, improper = (m.mass_by_range() for m in (model, model.replace(priors={"concentration": "LogFlat()"})))
    assert np.diff(proper["log_added"]).max() < 0 < np.diff(improper["log_added"])[-2:].min()


def test_mass_by_range_levels_off_at_the_marginal_likelihood():
    model = rates([1, 3, 2])
    assert model.mass_by_range()["log_mass"].iloc[-1] == pytest.approx(model.exact().log_marginal_likelihood, abs=1e-4)
