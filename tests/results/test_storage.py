"""A loaded fit is the fit that was saved, and a bad file or a failed write does no harm."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import hiermodels as hm
from hiermodels import limits, seeds
from hiermodels import priors as p
from hiermodels.questions import summaries
from hiermodels.results.exact import estimate

SAVED = Path(__file__).parents[1] / "saved_fits"
ODD = ["a/b", "Zürich", "NA", "007", "=1+1", "<b>", "$x$", " two\nlines "]
ESTIMATES = {"estimate": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}


def reloaded(posterior, folder):
    return hm.load(posterior.save(folder / "fit.nc"))


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    assert loaded.model == original.model
    assert (loaded.model.notes, loaded.verdict()) == (original.model.notes, original.verdict())
    for question in ("population", "groups", "ranks"):
        pd.testing.assert_frame_equal(getattr(loaded, question)(), getattr(original, question)(), check_exact=True)
    if isinstance(original, hm.Fit):
        xr.testing.assert_identical(loaded.idata.compute(), original.idata.compute())
        assert (loaded.seed, loaded.settings) == (original.seed, original.settings)
        assert loaded.diagnostics == original.diagnostics


def test_a_loaded_fit_answers_with_the_same_numbers(fits, example, tmp_path):
    fit = fits[example]
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded, fit)
    for ask in (
        lambda f: f.new_group(),
        lambda f: f.exceedance(0.2),
        lambda f: f.contrast(*fit.labels[:2]),
        lambda f: f.predict(fit.model.data[:3]),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit), check_exact=True)


@pytest.mark.parametrize(
    "solve",
    [
        lambda model: model.exact(),
        lambda model: model.exact(bounds=np.array([[-2.5, -1], [1, 6]]), points=40),
        lambda model: model.empirical_bayes(),
        lambda model: model.replace(pooling="none").fit(draws=50, seed=np.random.default_rng(1)),
        lambda model: model.replace(pooling="complete").exact(),
    ],
)
def test_every_method_and_pooling_is_saved(solve, tmp_path):
    posterior = solve(hm.examples.rat_tumors())
    assert_same(reloaded(posterior, tmp_path), posterior)


def test_odd_labels_covariates_and_a_huge_seed_survive(tmp_path):
    covariates = {"a/b": np.arange(8) / 3, "arm": ["NA", "ü"] * 4}
    model = hm.normal_normal(**ESTIMATES, group=ODD, covariates=covariates, pooling="complete")
    fit = model.fit(draws=50, seed=2**100)
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded, fit)
    assert loaded.groups().index.tolist() == loaded.idata.posterior["group"].values.tolist() == ODD


def test_huge_counts_long_identifiers_and_dates_are_kept_exactly(tmp_path):
    data = {"g": [2**62, 2**62 + 1], "y": [1_234_567_891, 3], "n": [4_000_000_001, 9], "a/t": ["2024-01-05"] * 2}
    model = hm.beta_binomial(data, successes="y", trials="n", group="g", period="a/t", pooling="none")
    fit = model.fit(draws=20, seed=1)
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded, fit)
    assert loaded.model.data["n"].tolist() == data["n"]


@pytest.mark.parametrize(
    "priors",
    [
        {"mu": p.Flat(), "tau": p.HalfNormal(10 / 3)},
        {"mu": p.Normal(-1e-7, np.float64(40)), "tau": p.HalfCauchy(5)},
        {"tau": p.HalfStudentT(3, 5)},
        {"tau": p.Exponential(0.1)},
        {"tau": p.Gamma(2, 0.3)},
        {"tau": p.InverseGamma(2, 7)},
        {"tau": p.LogNormal(1, 0.7)},
        {"tau": p.Uniform(1, 30)},
        {"tau": p.Beta(2, 3)},
    ],
)
def test_priors_are_kept(priors, tmp_path):
    model = hm.normal_normal(**ESTIMATES, priors=priors)
    assert reloaded(model.empirical_bayes(), tmp_path).model.priors == model.priors


def test_arviz_opens_the_file_and_finds_only_numbers_and_text(fits, tmp_path):
    path = fits["pumps"].save(tmp_path / "fit.nc")
    with az.from_netcdf(path) as tree:
        assert az.summary(tree, var_names=["theta"], kind="stats").shape[0] == 10
        xr.testing.assert_equal(tree["posterior"], fits["pumps"].idata["posterior"])
        assert json.loads(tree["hiermodels"].attrs["description"])["family"] == "gamma_poisson"
        assert all(x.dtype.kind in "biufU" for node in tree.subtree for x in node.variables.values())


@pytest.fixture
def large(monkeypatch):
    """A fit of several blocks, which is past the size at which draws are stored."""
    monkeypatch.setattr(limits, "EAGER_VALUES", 1000)
    monkeypatch.setattr(limits, "SAVED_VALUES", 1000)
    return hm.gamma_poisson(events=np.arange(300) % 7 + 1, pooling="none").fit(draws=500, seed=3)


def test_a_large_fit_stores_what_regenerates_its_draws(large, tmp_path):
    with pytest.warns(UserWarning, match="regenerates"):
        loaded = reloaded(large, tmp_path)
    assert (tmp_path / "fit.nc").stat().st_size < large.idata.posterior["theta"].nbytes / 20
    assert_same(loaded, large)


def test_other_random_numbers_do_not_pass_for_the_saved_draws(large, tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match="regenerates"):
        path = large.save(tmp_path / "fit.nc")
    monkeypatch.setattr(seeds, "stream", lambda *_: np.random.default_rng(0))
    with pytest.warns(UserWarning, match="new draws from the same posterior"):
        hm.load(path)


@pytest.fixture
def path(tmp_path):
    return hm.examples.pumps().replace(pooling="none").fit(draws=20, seed=1).save(tmp_path / "fit.nc")


def test_a_loaded_fit_can_be_saved_over_its_own_file(path):
    path.chmod(0o600)
    fit = hm.load(path)
    assert_same(hm.load(fit.save(path)), fit)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, fits, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        fits["pumps"].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on file size")
def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(path):
    before = path.read_bytes()
    script = """
import resource, signal, sys
import hiermodels as hm
fit = hm.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
fit.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-B", "-c", script, path]).returncode == -signal.SIGXFSZ
    assert [part.stat().st_size for part in path.parent.glob(".*.tmp")] == [5000]
    assert path.read_bytes() == before


@pytest.mark.parametrize("spoil", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"pump,failures\n1,5\n"])
def test_a_file_that_is_not_whole_netcdf_is_refused(path, spoil):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(hm.DataError, match="damaged, or is not a saved fit"):
        hm.load(path)


def test_a_changed_byte_anywhere_is_noticed_before_hdf5_reads_it(path, monkeypatch):
    content = path.read_bytes()
    monkeypatch.setattr(xr, "open_datatree", lambda *_, **__: pytest.fail("HDF5 was given a damaged file."))
    for place in range(0, len(content) - 60, 499):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(hm.DataError, match="checksum"):
            hm.load(path)


@pytest.mark.parametrize("name", ["posterior/theta", "hiermodels/data_2"])
def test_one_changed_number_is_noticed(path, name):
    with h5py.File(path, "r+") as file:
        file[name][0] += 1
    with pytest.raises(hm.DataError, match="checksum"):
        hm.load(path)


def test_foreign_newer_and_absent_files_are_told_apart(path):
    hm.load(path).idata.to_netcdf(path.with_name("foreign.nc"), engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        file["hiermodels"].attrs["format"] = 3
    for name, message in {"fit.nc": "Upgrade", "foreign.nc": "not a fit saved by", "x.nc": "no such file"}.items():
        with pytest.raises(hm.DataError, match=message):
            hm.load(path.with_name(name))


FORMAT_1 = ["beta_binomial", "gamma_poisson", "normal_normal", "linear_growth", "exact", "category", "idle_prior"]
FORMAT_2 = ["format_2_category", "format_2_multilevel", "format_2_binomial"]


def at_mean_covariates(fit):
    """The files hold a new group at the covariates' means, where new_group() averages over them."""
    layout, probs = fit.solution.layout, np.array([0.025, 0.5, 0.975])
    found = {name: summaries.of_query(fit.solution, layout.unseen(own), probs) for name, own in layout.effects.items()}
    return summaries.frame(found)


@pytest.mark.parametrize("name", FORMAT_1 + FORMAT_2)
def test_a_file_that_was_saved_earlier_gives_its_numbers(name, recwarn):
    fit, expected = hm.load(SAVED / f"{name}.nc"), json.loads((SAVED / f"{name}.json").read_text(encoding="utf-8"))
    for question in expected.keys() & {"population", "groups", "new_group"}:
        table, saved = getattr(fit, question)(), expected[question]
        if question == "new_group" and fit.model.family != "multilevel" and fit.model.dataset.covariates:
            table = at_mean_covariates(fit)
        assert [str(key) for key in table.index] == saved["index"]
        before = pd.DataFrame(saved["data"], table.index, saved["columns"], float)
        # The stated accuracy: a share of the interval's width, which for a fit follows from the number of draws.
        accuracy = 0.3 / np.sqrt(np.prod(fit.shape)) if isinstance(fit, hm.Fit) else 1e-4
        five = ["median", "lower", "upper", "mean", "sd"]
        gaps = (table[five] - before[five]).abs().div(before["upper"] - before["lower"], axis=0)
        assert gaps.max(axis=None) < accuracy
        assert table[five].isna().equals(before[five].isna())
    with az.from_netcdf(SAVED / f"{name}.nc") as tree:
        regenerated = json.loads(tree["hiermodels"].attrs["description"])["regenerated"]
    # Draws that were left out may come back as others, but only with a warning.
    redrawn = any("new draws from the same posterior" in str(warning.message) for warning in recwarn)
    for variable, draws in expected["last draws"].items():
        if variable.strip("/") not in regenerated:
            np.testing.assert_array_equal(fit.idata[variable][-1, -1], draws)
        elif not redrawn:
            np.testing.assert_allclose(fit.idata[variable][-1, -1], draws, rtol=1e-6)
    assert {key: repr(prior) for key, prior in fit.model.priors.items()} == expected["priors"]
    assert fit.model.data.to_csv(index=False, lineterminator="\n") == expected["data"]


def test_effects_that_a_file_holds_only_as_posterior_draws_are_the_ones_in_its_tables():
    fit = hm.load(SAVED / "format_2_binomial.nc")
    np.testing.assert_allclose(fit.groups()["mean"], fit.idata.posterior["1|ward÷bed"].mean(("chain", "draw")))


def test_a_saved_formula_keeps_the_meaning_that_it_had():
    fit = hm.load(SAVED / "format_2_removal.nc")
    medians = {"Intercept": 1.229458, "arm[b]": -0.090776, "z": 0.217613, "tau[1|g]": 0.079855}
    assert fit.population()["median"].to_dict() == pytest.approx(medians, abs=1e-6)
    assert repr(fit.model.priors["arm[b]"]) == "StudentT(3, 0, 5.227282102428384)"


def test_a_saved_estimate_opens_even_if_it_would_now_be_refused(tmp_path):
    model = hm.multilevel({"g": [0, 0, 1, 1, 2, 2], "y": [0, 0, 1, 1, 0, 0]}, "y ~ (1 | g)", family="binomial")
    assert hm.load(estimate(model).save(tmp_path / "fit.nc")).model == model


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_file_from_the_first_release_can_be_saved_again(name, tmp_path):
    fit = hm.load(SAVED / f"{name}.nc")
    assert_same(reloaded(fit, tmp_path), fit)


def test_the_first_releases_prior_on_a_category_keeps_its_correlation():
    """The file holds the log density that was sampled, which ours must match up to a constant."""
    fit = hm.load(SAVED / "category.nc")
    posterior, data = fit.idata.posterior.to_dataset().stack(sample=("chain", "draw")), fit.model.data
    mu, tau, coefficients = (posterior[name].to_numpy().T for name in ("mu", "tau", "coefficient"))
    columns = pd.get_dummies(data["kind"], drop_first=True, dtype=float)
    mean = mu[:, None] * np.exp(coefficients @ (columns - columns.mean()).to_numpy().T) * data["days"].to_numpy()
    shape = tau[:, None] ** -2
    twin = stats.nbinom.logpmf(data["falls"], shape, shape / (shape + mean)).sum(axis=1) - tau + np.log(tau)
    twin += stats.multivariate_normal(cov=[[25, 12.5], [12.5, 25]]).logpdf(coefficients)
    ours = fit.model.hierarchy.integrator.log_posterior(fit.run.unconstrained.reshape(len(mu), -1))
    assert np.ptp(ours - twin) < 1e-8


def hostile_rows():
    rng, level = np.random.default_rng(1), np.arange(96) % 8
    x, crossed = rng.normal(size=96), np.arange(96) // 24
    return pd.DataFrame(
        {
            "ward/bed": np.array(ODD)[level],
            "draw": 2**62 + crossed,
            "mg/kg": x,
            "arm/ü": np.where(np.arange(96) % 3, "a/b", "NA"),
            "y/n": x + rng.normal(size=8)[level] + rng.normal(size=96),
        }
    )


@pytest.mark.parametrize("family", ["normal", "binomial"])
@pytest.mark.filterwarnings("ignore::hiermodels.ConvergenceWarning")
def test_a_multilevel_fit_with_odd_names_and_labels_survives(family, tmp_path):
    rows = hostile_rows()
    if family == "binomial":
        rows["y/n"] = rows["y/n"] > 0
    formula = "`y/n` ~ `mg/kg` + `arm/ü` + (1 | `ward/bed`) + (1 | draw)"
    model = hm.multilevel(
        rows, formula, family=family, reference={"arm/ü": "a/b"}, priors={"mg/kg": p.Normal(0, 1 / 3)}
    )
    fit = model.fit(draws=50, chains=2, tune=100, seed=1)
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded, fit)
    assert sorted(loaded.labels) == sorted(ODD)
    pd.testing.assert_frame_equal(loaded.groups("draw"), fit.groups("draw"), check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict(rows[:3]), fit.predict(rows[:3]), check_exact=True)


@pytest.mark.parametrize(
    "solve",
    [
        lambda model: model.exact(),
        lambda model: model.empirical_bayes(),
        lambda model: model.replace(pooling="complete").exact(),
    ],
)
def test_every_method_is_saved_for_a_multilevel_model(solve, tmp_path):
    posterior = solve(hm.multilevel(hostile_rows(), "`y/n` ~ `mg/kg` + (1 | `ward/bed`)"))
    assert_same(reloaded(posterior, tmp_path), posterior)


def test_variables_that_are_small_but_cost_a_pass_over_many_rows_are_regenerated(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAVED_VALUES", 1000)
    fit = hm.normal_normal(hostile_rows(), value="y/n", group="draw", pooling="complete", sigma=1).fit(draws=20, seed=1)
    assert_same(reloaded(fit, tmp_path), fit)
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        assert list(tree["posterior_predictive"].data_vars) == ["value"]
