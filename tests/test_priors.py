import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import hiermodels as hm
from hiermodels import priors

TWINS = {
    priors.Normal(1, 2): stats.norm(1, 2),
    priors.HalfNormal(2): stats.halfnorm(scale=2),
    priors.HalfCauchy(3): stats.halfcauchy(scale=3),
    priors.HalfStudentT(1, 3): stats.halfcauchy(scale=3),
    priors.Exponential(4): stats.expon(scale=0.25),
    priors.Gamma(0.3, 2): stats.gamma(0.3, scale=0.5),
    priors.InverseGamma(2.5, 3): stats.invgamma(2.5, scale=3),
    priors.LogNormal(-1, 0.5): stats.lognorm(0.5, scale=np.exp(-1)),
    priors.Beta(0.5, 3): stats.beta(0.5, 3),
    priors.Uniform(1, 4): stats.uniform(1, 3),
    priors.LKJ(2): stats.beta(2, 2, loc=-1, scale=2),
}
ALL = [*TWINS, priors.HalfStudentT(4, 2), priors.Flat(), priors.LogFlat(), priors.PowerLaw(-1.5)]


def log_density(prior, x):
    return prior.log_density(np.asarray(x, float), prior.support[1] - np.asarray(x, float))


@pytest.mark.parametrize("prior", TWINS, ids=str)
def test_density_and_quantiles_match_scipy(prior):
    probs = [1e-4, 0.3, 0.5, 0.999]
    x = TWINS[prior].ppf(probs)
    assert log_density(prior, x) == approx(TWINS[prior].logpdf(x))
    assert prior.to_scipy().ppf(probs) == approx(x)
    assert prior.to_scipy().cdf(x) == approx(probs)
    assert prior.support == TWINS[prior].support()


def test_half_student_t_integrates_to_one():
    assert integrate.quad(lambda x: np.exp(log_density(priors.HalfStudentT(4, 2), x)), 0, np.inf)[0] == approx(1)


@pytest.mark.parametrize("prior", [prior for prior in ALL if not isinstance(prior, priors.Normal)], ids=str)
def test_declared_decay_is_the_densitys_own(prior):
    low, high = max(prior.support[0], 0) if isinstance(prior, priors.Flat) else prior.support[0], prior.support[1]
    gap = np.array([1e-8, 1e-9])
    near_low = log_density(prior, low + gap) + np.log(gap)
    near_high = (
        log_density(prior, 1 / gap) - np.log(gap) if high == np.inf else log_density(prior, high - gap) + np.log(gap)
    )
    for declared, log_mass in zip(prior.decay, (near_low, near_high), strict=True):
        power = (log_mass[0] - log_mass[1]) / np.log(10)
        assert power > 50 if declared == np.inf else power == approx(declared, abs=1e-5)


@pytest.mark.parametrize("prior", ALL, ids=str)
def test_a_prior_is_a_value(prior):
    assert priors.parse(repr(prior)) == prior == pickle.loads(pickle.dumps(prior))


def test_computed_constants_print_short_and_typed_ones_in_full():
    assert str(priors.Normal(1000000123.5, 1 / 3)) == "Normal(1000000123.5, 0.333333)"


@pytest.mark.parametrize("text", ["half-normal(0.5)", "hm.priors.HalfNormal(sigma=0.5)", " halfnormal (5e-1)"])
def test_other_spellings_parse(text):
    assert priors.parse(text) == priors.HalfNormal(0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("HalfNorml(1)", "Did you mean 'HalfNormal'"),
        ("Gamma(1)", r"expected Gamma\(alpha, beta\)"),
        ("HalfNormal(abs(1))", "with numbers"),
        ("HalfNormal(0)", "positive"),
        ("Normal(1e999, 1)", "finite"),
        ("Uniform(2, 1)", "must be below"),
    ],
)
def test_bad_priors_are_explained(text, message):
    with pytest.raises(ValueError, match=message):
        priors.parse(text)


@pytest.mark.parametrize(
    ("example", "given", "message"),
    [
        ("eight_schools", {"tau": "Normal(0, 1)"}, "reaches outside"),
        ("eight_schools", {"mu": "HalfNormal(1)"}, "Flat or a Normal"),
        ("eight_schools", {"tua": "HalfNormal(1)"}, "no prior on 'tua'"),
        ("rat_tumors", {"mu": "Exponential(1)"}, "between 0 and 1"),
        ("rat_tumors", {"alpha": "Exponential(1)"}, "alpha and beta together"),
        ("rat_tumors", {"tau": "Exponential(1)", "concentration": "Exponential(1)"}, "Give priors for"),
        ("rat_growth", {"rho": "HalfNormal(1)"}, "LKJ"),
    ],
)
def test_a_prior_must_suit_its_parameter(example, given, message):
    with pytest.raises(ValueError, match=message):
        getattr(hm.examples, example)().replace(priors=given)


def test_one_prior_is_replaced_and_the_others_stay():
    model = hm.beta_binomial(successes=[1, 2], trials=[5, 5], priors={"tau": priors.HalfNormal(0.5)})
    assert model.priors == {"mu": priors.Beta(0.5, 0.5), "tau": priors.HalfNormal(0.5)}
