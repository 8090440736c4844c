import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import hiermodels as hm
from hiermodels import limits


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_arviz_summaries_agree_with_the_tables(fits, example):
    fit = fits[example]
    name = fit.model.hierarchy.layout.effect().name
    summary, groups = az.summary(fit.idata, var_names=[name], round_to="none"), fit.groups(name)
    assert list(summary.index) == [f"{name}[{label}]" for label in groups.index]
    assert (np.abs(summary["mean"].to_numpy() - groups["mean"]) < 4.5 * summary["mcse_mean"].to_numpy()).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_loo_agrees_with_the_exact_one(fits, exacts, example):
    result, exact = az.loo(fits[example].idata, pointwise=True), exacts[example].loo()
    (log_likelihood,) = fits[example].idata.log_likelihood.values()
    ratios = np.exp(-log_likelihood.to_numpy().reshape(4000, -1))
    error = ratios.std(axis=0) / ratios.mean(axis=0) / np.sqrt(2000)
    reliable = result.pareto_k.to_numpy() < 0.5
    assert reliable.mean() > 0.5
    assert (np.abs(result.elpd_i.to_numpy() - exact) < 4.5 * error)[reliable].all()


def test_the_log_likelihood_has_the_effect_integrated_out(fits):
    idata, data = fits["rat_tumors"].idata, hm.datasets.rat_tumors()
    alpha, beta = (idata.posterior[name].to_numpy()[..., None] for name in ("alpha", "beta"))
    twin = stats.betabinom(data["rats"].to_numpy(), alpha, beta).logpmf(data["tumors"].to_numpy())
    np.testing.assert_allclose(idata.log_likelihood["group_successes"], twin, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_compares_poolings(fits):
    pooled = fits["rat_tumors"].model.replace(pooling="complete").fit(seed=1)
    table = az.compare({"complete": pooled.idata, "partial": fits["rat_tumors"].idata}, round_to="none")
    assert list(table.index) == ["partial", "complete"]
    assert list(table["elpd"]) == pytest.approx(list(hm.compare(pooled)["elpd"].iloc[:2]), abs=0.3)


def test_replicates_belong_to_the_draws_of_the_effects():
    data = hm.datasets.rat_growth().sample(frac=1, random_state=1)
    idata = hm.linear_growth(data, value="weight", time="day", group="rat").fit(seed=1).idata
    lines = idata.posterior.dataset.sel(group=data["rat"].to_numpy())
    line = lines["intercept"].to_numpy() + lines["slope"].to_numpy() * (data["day"].to_numpy() - 22)
    noise = (idata.posterior_predictive["value"].to_numpy() - line) / lines["sigma"].to_numpy()[..., None]
    assert noise.std() == pytest.approx(1, abs=4 / np.sqrt(2 * noise.size))
    assert list(idata.observed_data["value"]) == list(data["weight"])


def test_lazy_draws_are_the_same_however_they_are_read(fits, monkeypatch):
    fit = fits["rat_tumors"]
    eager = fit.to_idata().posterior["theta"].to_numpy()
    monkeypatch.setattr(limits, "EAGER_VALUES", 0)
    idata = fit.to_idata()
    lazy = idata.posterior["theta"]
    np.testing.assert_array_equal(lazy.sel(group=[71, 3, 66]), eager[..., [70, 2, 65]])
    np.testing.assert_array_equal(lazy.isel(chain=2, draw=slice(None, None, -7)), eager[2, ::-7])
    assert lazy.isel(chain=1, draw=5, group=-1) == eager[1, 5, -1]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(idata)).posterior["theta"], eager)
    replicates = idata.posterior_predictive["successes"]
    np.testing.assert_array_equal(replicates.sel(group=70), replicates.to_numpy()[..., 69])


@pytest.mark.parametrize(
    "draw",
    [
        lambda fit: az.plot_forest(fit.idata, var_names=["theta"], combined=True),
        lambda fit: az.plot_energy(fit.idata),
        lambda fit: az.plot_trace(fit.idata, var_names=fit.hyperparameters),
        lambda fit: az.plot_pair(fit.idata, var_names=["mu", "tau"], visuals={"divergence": True}),
        lambda fit: az.plot_ppc_dist(fit.idata, num_samples=5),
        lambda fit: az.plot_ppc_interval(fit.idata),
        lambda fit: az.plot_loo_pit(fit.to_idata(new_groups=True)),
    ],
    ids=["forest", "energy", "trace", "pair", "predictive", "intervals", "loo_pit"],
)
@pytest.mark.filterwarnings("ignore::UserWarning:arviz")
def test_arviz_plots_have_something_to_show(fits, draw):
    axes = draw(fits["eight_schools"]).get_viz("figure").axes
    assert any(ax.lines or ax.collections for ax in axes)


def test_replicated_counts_are_integers_as_the_rootogram_needs(fits):
    idata = fits["pumps"].idata
    assert idata.posterior_predictive["events"].to_numpy().dtype == np.int64
    assert az.plot_ppc_rootogram(idata).get_viz("figure").axes[0].collections
