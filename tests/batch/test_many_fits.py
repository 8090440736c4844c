import io
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import hiermodels as hm
from hiermodels import cli, progress
from hiermodels.batch import fitting, gathering, running

COLUMNS = {"successes": "sales", "trials": "visits", "group": "shop"}


def shops(regions):
    rng = np.random.default_rng(0)
    data = pd.DataFrame([(f"r{i}", f"s{j}") for i in range(regions) for j in range(8)], columns=["region", "shop"])
    data["visits"] = rng.integers(30, 200, len(data))
    return data.assign(sales=rng.binomial(data["visits"], rng.beta(4, 20, len(data))))


def assert_same(fits, other):
    for name in (*gathering.TABLES, "diagnostics"):
        assert_frame_equal(getattr(fits, name), getattr(other, name), check_exact=True)


@pytest.fixture(scope="module")
def local():
    return hm.fit_many(shops(12), "region", seed=1, **COLUMNS)


def test_each_slice_agrees_with_its_own_exact_solution(local):
    data = shops(12)
    assert local.ok
    assert local.groups[["region", "shop", "visits", "sales"]].equals(data)
    for region in ("r0", "r5", "r11"):
        exact = hm.beta_binomial(data[data["region"] == region], **COLUMNS).exact()
        ess = local.diagnostics.set_index("region").loc[region, "ess_bulk"]
        for name in gathering.TABLES:
            found, expected = getattr(local, name).query("region == @region"), getattr(exact, name)()
            errors = (found["mean"].to_numpy() - expected["mean"]) / expected["sd"] * np.sqrt(ess)
            assert errors.abs().max() < 4


def test_results_depend_on_seed_and_key_but_not_on_order_or_neighbours():
    data = shops(3).assign(visits=lambda data: data["visits"] * np.pi)
    options = {"events": "sales", "exposure": "visits", "group": "shop"}
    first = hm.fit_many(data, "region", seed=1, **options)
    mixed = data[8:].sample(frac=1, random_state=0)
    shuffled = hm.fit_many(mixed, "region", seed=1, **options)
    assert shuffled.groups["shop"][:8].tolist() == mixed["shop"][mixed["region"] == mixed["region"].iloc[0]].tolist()
    assert_frame_equal(
        shuffled.groups.sort_values(["region", "shop"], ignore_index=True),
        first.groups[8:].reset_index(drop=True),
        check_exact=True,
    )
    for other in (
        hm.fit_many(data[:8], "region", seed=2, **options),
        hm.fit_many(data[:8].assign(region="elsewhere"), "region", seed=1, **options),
    ):
        assert other.population["median"][0] != first.population["median"][0]


def test_bad_slices_are_reported_in_their_rows_and_the_rest_finish():
    data = shops(4)
    data.loc[9, "sales"] = 1000
    data.loc[data["region"] == "r2", "sales"] = 0
    fits = hm.fit_many(data, "region", priors="textbook", seed=1, **COLUMNS)
    assert fits.diagnostics["ok"].tolist() == [True, False, False, True]
    assert "row 9 (shop 's1'): found 1000" in fits.diagnostics["error"][1]
    assert "improper" in fits.diagnostics["error"][2]
    assert fits.groups["region"].unique().tolist() == ["r0", "r3"]
    assert "4 slices, of which 2 failed" in repr(fits)
    assert "Error in 'r2': The posterior is improper" in repr(fits)


def test_slices_that_fail_their_checks_warn():
    with pytest.warns(hm.ConvergenceWarning, match="2 of the slices"):
        fits = hm.fit_many(shops(2), "region", draws=20, tune=100, seed=1, **COLUMNS)
    assert fits.diagnostics["error"].str.contains("too few independent draws").all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "regoin"}, "Did you mean 'region'"),
        ({"priors": {"tua": hm.priors.HalfNormal(1)}}, "no prior on 'tua'"),
        ({"family": "binomal"}, "family must be one of"),
        ({"family": "binomial"}, "needs formula="),
        ({"scale": "exp"}, "log scale"),
    ],
)
def test_a_mistake_in_the_call_is_raised_once(options, message):
    with pytest.raises(ValueError, match=message):
        hm.fit_many(shops(2), **{"by": "region", **COLUMNS, **options})


def test_rows_without_a_key_are_refused_unless_dropped():
    data = shops(2)
    data.loc[3, "region"] = None
    with pytest.raises(hm.DataError, match="no value of 'region' in 'row 3'"):
        hm.fit_many(data, "region", **COLUMNS)
    with pytest.warns(UserWarning, match="Dropped 1 rows"):
        assert len(hm.fit_many(data, "region", missing="drop", method="empirical-bayes", **COLUMNS).groups) == 15


@pytest.mark.parametrize("wide", [False, True])
def test_growth_with_two_keys_and_a_covariate_equals_single_fits(wide):
    data = hm.datasets.rat_growth().assign(lab=lambda d: d["rat"] % 2, year=2020, diet=lambda d: d["rat"] % 3)
    options = {"value": "weight", "time": "day", "group": "rat", "categorical": "diet"}
    table = data.pivot(index=["lab", "year", "diet", "rat"], columns="day", values="weight").reset_index()
    fits = hm.fit_many(table if wide else data, ["lab", "year"], method="empirical-bayes", wide=wide, **options)
    single = hm.linear_growth(data[data["lab"] == 0], **options).empirical_bayes().groups()
    found = fits.groups.query("lab == 0 and year == 2020").set_index(["rat", "parameter"])
    assert_allclose(found.loc[single.index, "mean"], single["mean"], rtol=1e-5)
    assert fits.diagnostics["note"].str.contains("weight at day 22.*'diet' is categorical").all()


def test_the_exact_method_equals_exact(exacts):
    data = hm.datasets.eight_schools().assign(state="NJ")
    fits = hm.fit_many(data, "state", method="exact", prob=0.8, estimate="effect", se="se", group="school")
    assert_allclose(fits.groups["upper"], exacts["eight_schools"].groups(prob=0.8)["upper"], rtol=1e-6)


def test_progress_counts_slices(monkeypatch):
    shares = []
    monkeypatch.setattr(progress.Progress, "update", lambda self, share=None: shares.append((self.task, share)))
    hm.fit_many(shops(4), "region", method="empirical-bayes", **COLUMNS)
    assert [share for task, share in shares if task == "Fitting 4 slices" and share] == [0.25, 0.5, 0.75, 1]


def test_an_unguarded_script_gets_the_same_from_two_processes(local, tmp_path):
    shops(12).to_csv(tmp_path / "shops.csv", index=False)
    (tmp_path / "script.py").write_text(
        "import hiermodels as hm\n"
        f"fits = hm.fit_many('shops.csv', by='region', seed=1, workers=2, **{COLUMNS})\n"
        "print(fits.groups.to_csv(index=False))\n"
    )
    run = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    found = pd.read_csv(io.StringIO(run.stdout))
    assert_frame_equal(found, local.groups, check_exact=True)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_gives_the_same_although_a_worker_is_killed_midway(local, client):
    scheduler, finished, killed = client.cluster.scheduler, threading.Event(), []

    def kill_a_busy_worker():
        while not finished.is_set():
            for worker in list(scheduler.workers.values()):
                if worker.has_what and len(worker.processing) > 1:
                    os.kill(client.cluster.workers[worker.name].pid, signal.SIGKILL)
                    killed.append(worker.address)
                    return
            time.sleep(0.005)

    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    try:
        fits = hm.fit_many(shops(12), "region", seed=1, client=client, **COLUMNS)
    finally:
        finished.set()
        killer.join()
    assert len(killed) == 1
    assert killed[0] not in scheduler.workers
    assert_same(fits, local)


def test_the_command_line_runs_on_a_scheduler(local, client, tmp_path, capfd):
    shops(12)[:16].to_csv(tmp_path / "shops.csv", index=False)
    options = "--successes sales --trials visits --group shop --by region --seed 1 --format csv --scheduler"
    assert cli.main(["beta-binomial", str(tmp_path / "shops.csv"), *options.split(), client.scheduler.address]) == 0
    assert_allclose(pd.read_csv(io.StringIO(capfd.readouterr().out))["median"], local.groups["median"][:16], rtol=1e-12)


def test_a_killed_local_worker_costs_only_the_slice_that_kills_it(monkeypatch):
    def fit_some(tasks, job):
        if any(position == 2 for position, *_ in tasks):
            os._exit(1)
        return [(position, fitting.Outcome({"ok": True}, {})) for position, *_ in tasks]

    monkeypatch.setattr(running, "fit_some", fit_some)
    fits = hm.fit_many(shops(5), "region", workers=2, **COLUMNS)
    assert fits.diagnostics["ok"].tolist() == [True, True, False, True, True]
    assert "worker died" in fits.diagnostics["error"][2]


@pytest.mark.parametrize("closing", ["client", "cluster"])
def test_a_closed_cluster_leaves_the_finished_slices(monkeypatch, closing):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(processes=False, protocol="tcp", **options) as cluster,
        distributed.Client(cluster, set_as_default=False, timeout=2) as client,
    ):
        close = {"client": client, "cluster": cluster}[closing].close

        def close_at_the_first_result(self, share=None):
            if share and self.task.startswith("Fitting") and client.status == "running":
                close()

        monkeypatch.setattr(progress.Progress, "update", close_at_the_first_result)
        fits = hm.fit_many(shops(60), "region", method="empirical-bayes", client=client, **COLUMNS)
    finished = fits.diagnostics["ok"]
    assert 0 < finished.sum() < 60
    assert len(fits.groups) == 8 * finished.sum()
    assert fits.diagnostics["error"][~finished].str.contains("closed").all()


NESTED = "y ~ x + diet + (1 | pen/cage)"


def farms():
    """Three farms, of which the last has other diets."""
    rng = np.random.default_rng(0)
    data = pd.MultiIndex.from_product([list("ABC"), [5, 3, 1, 2, 4], list("vu"), range(4)]).to_frame(index=False)
    data = data.set_axis(["farm", "pen", "cage", "diet"], axis=1).assign(x=rng.normal(size=120))
    data["diet"] = np.where(data["farm"] == "C", np.tile(list("qrss"), 30), np.tile(list("ppqq"), 30))
    effects = np.repeat(rng.normal(size=15), 8) + np.repeat(rng.normal(size=30), 4)
    return data.assign(y=effects + rng.normal(size=120), eggs=rng.poisson(np.exp(1 + effects / 2)))


def test_multilevel_slices_stack_every_term_although_their_categories_differ():
    data = farms()
    fits = hm.fit_many(data, "farm", formula=NESTED, method="exact")
    assert fits.ok
    for farm in "AC":
        single = hm.multilevel(data[data["farm"] == farm], NESTED).exact()
        population = fits.population.query("farm == @farm").set_index("parameter")
        assert_frame_equal(population.drop(columns="farm"), single.population(), rtol=1e-4, check_index_type=False)
        for term in ("1|pen", "1|pen:cage"):
            found = fits.groups.query("farm == @farm and parameter == @term")
            assert found["group"].tolist() == single.groups(term).index.tolist()
            assert_allclose(found["median"], single.groups(term)["median"], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": NESTED, "seed": 1},
        {"formula": "eggs ~ x + diet + (1 | pen)", "family": "poisson", "method": "empirical-bayes"},
    ],
)
def test_a_multilevel_slice_does_not_depend_on_order_or_neighbours(options):
    data = farms()
    whole = hm.fit_many(data, "farm", **options)
    alone = hm.fit_many(data.query("farm == 'C'").sample(frac=1, random_state=0), "farm", **options)
    assert alone.ok
    for name in gathering.TABLES:
        tables = (getattr(fits, name).query("farm == 'C'") for fits in (whole, alone))
        assert_frame_equal(*(table.sort_values("mean", ignore_index=True) for table in tables), check_exact=True)


def test_a_multilevel_slice_of_totals_is_left_out():
    data = farms().groupby(["farm", "pen"], as_index=False)["eggs"].sum()
    data = pd.concat([data, data.groupby("pen", as_index=False)["eggs"].sum().assign(farm="Total")], ignore_index=True)
    with pytest.warns(UserWarning, match="a slice of totals"):
        fits = hm.fit_many(data, "farm", "poisson", formula="eggs ~ 1 + (1 | pen)", method="empirical-bayes")
    assert fits.diagnostics["farm"].tolist() == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"family": "two_arm"}, "exact"),
        ({"family": hm.two_arm}, "empirical-bayes"),
        ({"control_total": "control_total"}, "empirical-bayes"),
    ],
)
def test_two_arm_slices_equal_single_fits(options, method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"outcome": np.repeat(["stroke", "death"], 5), "trial": list("EDCBA") * 2})
    data = data.assign(treated_events=rng.poisson(2, 10), control_events=rng.poisson(4, 10))
    data = data.assign(treated_total=100, control_total=90)
    fits = hm.fit_many(data, "outcome", group="trial", method=method, **options)
    single = getattr(hm.two_arm(data[5:], group="trial"), method.replace("-", "_"))().groups()
    assert fits.groups["trial"][5:].tolist() == single.index.tolist()
    assert_allclose(fits.groups["median"][5:], single["median"], atol=1e-4)
