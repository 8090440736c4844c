"""The command line: what reaches stdout and stderr, and the exit status."""

import csv
import errno
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import real_data

import hiermodels as hm
from benchmarks import correlated
from hiermodels import cli
from hiermodels.cli import program
from hiermodels.io import writing

PUMPS = "gamma-poisson pumps.csv --events failures --exposure time --group pump"
SCHOOLS = "normal-normal eight_schools.csv --estimate effect --se se --group school"
COMMANDS = {
    "rat_tumors": "beta-binomial rat_tumors.csv --successes tumors --trials rats --group experiment",
    "pumps": PUMPS,
    "eight_schools": SCHOOLS,
    "rat_growth": "linear-growth rat_growth.csv --value weight --time day --group rat",
}


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds the classic data sets."""
    monkeypatch.chdir(tmp_path)
    for name in COMMANDS:
        getattr(hm.datasets, name)().to_csv(f"{name}.csv", index=False)

    def run(command, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Result(cli.main(shlex.split(command)), *capsys.readouterr())

    return run


def assert_close(table, expected, columns=("median", "lower", "upper")):
    np.testing.assert_allclose(table[list(columns)], expected[list(columns)], rtol=1e-9)


def test_each_builder_prints_the_library_s_groups_as_csv(run, fits, example):
    table = run(f"{COMMANDS[example]} --priors textbook --seed 1 --format csv").table
    assert_close(table, fits[example].groups())


def test_an_example_prints_a_summary(run, exacts):
    result = run("example pumps --method exact")
    assert result == (0, repr(exacts["pumps"].summary(rows=None)) + "\n", "")


def test_an_example_takes_other_priors_and_pooling(run):
    table = run("example pumps --priors default --pooling complete --method exact --format csv").table
    assert_close(table, hm.examples.pumps().replace(priors="default", pooling="complete").exact().groups())


def test_a_typed_prior_joins_only_the_textbook_s_that_the_pooling_uses(run):
    table = run("example rat-tumors --pooling complete --prior 'mu=Beta(30, 70)' --method exact --format csv").table
    data = hm.datasets.rat_tumors()
    assert table["mean"][0] == pytest.approx((30 + data["tumors"].sum()) / (100 + data["rats"].sum()))


def test_json_is_strict_and_a_missing_moment_is_null(run, fits):
    document = run("example rat-tumors --seed 1 --format json").json
    population = {row["parameter"]: row for row in document["population"]}
    assert population["alpha"]["mean"] is None
    assert population["mu"]["median"] == fits["rat_tumors"].population().loc["mu", "median"]
    assert [row["experiment"] for row in document["groups"]] == list(range(1, 72))
    assert document["diagnostics"]["ok"] is True
    assert document["diagnostics"]["divergences"] == 0


def test_priors_interval_and_scale_reach_the_model(run):
    options = '--priors textbook --prior "alpha=Gamma(2, beta=1)" --interval 0.8 --scale 1000'
    table = run(f"{PUMPS} {options} --method exact --format csv").table
    priors = {"alpha": hm.priors.Gamma(2, 1), "beta": hm.priors.Gamma(0.1, 1)}
    assert_close(table, hm.examples.pumps().replace(priors=priors).exact().groups(prob=0.8, scale=1000))


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_pooling_reaches_the_model(run, pooling):
    groups = pd.DataFrame(run(f"{SCHOOLS} --pooling {pooling} --seed 1 --format json").json["groups"])
    assert_close(groups, hm.examples.eight_schools().replace(pooling=pooling).fit(seed=1).groups())


def test_the_cure_for_an_improper_posterior_can_be_pasted(run):
    command, data = "normal-normal - --estimate y --se se --method exact", "y,se\n0.2,0.3\n0.9,0.3\n"
    refusal = run(command, data)
    assert (refusal.status, refusal.out) == (2, "")
    assert len(run(f"{command} --format csv {refusal.err.splitlines()[-1]}", data).table) == 2


def test_notes_go_to_stderr_and_labels_never_become_formulas(run):
    labels = ["=1+1", "+A1", "-x", "@SUM(A1)", "-3", "007", "NA", "Zürich", "a,b"]
    data = "=g,y\n" + "".join(f'"{label}",{i}\n' for i, label in enumerate(labels)) + "gap,\n"
    result = run("gamma-poisson - --events y --group =g --missing drop --na-values ? --method exact --format csv", data)
    first = [row[0] for row in csv.reader(io.StringIO(result.out))]
    assert first == ["'=g", *(f"'{label}" for label in labels[:4]), *labels[4:]]
    assert "Dropped 1 of 10 rows" in result.err


def test_a_label_cannot_command_the_terminal(run):
    for data in ("g,y\n\x1b[2Ja,1\nb,5\n", "g,y\n\x1b[2Ja,oops\nb,5\n"):
        result = run("gamma-poisson - --events y --group g --method exact --pooling none", data)
        assert "\\x1b[2Ja" in result.out + result.err
        assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("gamma-poisson pumps.csv --events failure", "Did you mean 'failures'"),
        ("gamma-poisson pumps.csv --events time", "rates"),
        ("gamma-poisson absent.csv --events y", "Cannot read absent.csv"),
        ("gamma-poisson pumps.csv", "--events"),
        ("example rats", "rat-tumors"),
        ("frobnicate", "frobnicate"),
        (f"{PUMPS} --bogus", "--bogus"),
        (f"{PUMPS} --interval 95", "between 0 and 1"),
        (f"{PUMPS} --scale big", "--scale"),
        (f"{PUMPS} --draws 0", "draws"),
        (f"{PUMPS} --draws 1000000000", "limit"),
        (f"{PUMPS} --seed -1", "seed"),
        (f"{PUMPS} --prior 'HalfNormal(1)'", "a name and a prior"),
        (f"{PUMPS} --prior 'tau=HalfNormal(-1)'", "HalfNormal"),
        (f"{PUMPS} --prior 'tau=HalfNorml(1)'", "Did you mean 'HalfNormal'"),
        (f"{PUMPS} --encoding klingon", "klingon"),
        (f"{PUMPS} --save absent/fit.nc", "does not exist"),
        (f"{PUMPS} --save {'x' * 300}", "Cannot write"),
        ("effect-sizes hedges-g pumps.csv", "with treated_mean= (--treated-mean)."),
        (f"{PUMPS} --report .", "folder"),
        (f"{PUMPS} --report ./pumps.csv", "already uses"),
        (f"{PUMPS} --save out --report out", "already uses"),
        (f"{PUMPS} --workers 2", "--by"),
        (f"{PUMPS} --by pump --save fit.nc", "one fit"),
        (f"{PUMPS} --reference pump", "a name and a value"),
        (f"{PUMPS} --reference a=1 --reference a=2", "twice"),
        (f"{PUMPS} --unit hours", "need --report"),
        (f"{SCHOOLS} --population student", "student_t"),
        ("multilevel 'weight ~ (1 | rat)' rat_growth.csv", "file comes first"),
        ("multilevel rat_growth.csv 'weight ~ (1 | rat)' --trials day", "--trials"),
        ("exceedance fit.nc --above 1 --below 2", "not both"),
        ("summary pumps.csv", "not a saved fit"),
        ("effect-sizes hedges-g pumps.csv --add 1", "--add does not apply"),
        ("effect-sizes hedges-g pumps.csv --lower time", "does not apply"),
    ],
)
def test_bad_input_exits_2_before_any_sampling(run, monkeypatch, command, message):
    monkeypatch.setattr("hiermodels.inference.nuts.Sampler.__init__", lambda *_: pytest.fail("It began to sample."))
    result = run(command)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.filterwarnings("default::hiermodels.errors.ConvergenceWarning")
def test_a_fit_that_fails_its_diagnostics_exits_1_and_still_prints(run):
    result = run(f"{PUMPS} --priors textbook --draws 20 --tune 100 --seed 1 --format json --save fit.nc")
    assert (result.status, result.json["diagnostics"]["ok"]) == (1, False)
    assert "Warning" in result.err
    assert run("summary fit.nc").status == 1


def test_an_interrupt_exits_130_and_writes_nothing(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(hm.Model, "fit", interrupt)
    assert run(f"{PUMPS} --save fit.nc") == (130, "", "")
    assert not Path("fit.nc").exists()


def test_a_saved_fit_is_summarised_and_reported(run):
    first = run(f"{PUMPS} --method exact --save fit.nc --report first.html --format json")
    assert run("summary fit.nc --format json").json == first.json
    assert run("report fit.nc second.html")[:2] == (0, "")
    assert all("failures" in Path(name).read_text(encoding="utf-8") for name in ("first.html", "second.html"))
    assert run("report fit.nc fit.nc").status == 2


def test_a_saved_fit_answers_questions(run, fits):
    fit = fits["pumps"]
    fit.save("fit.nc")
    new, text = {"pump": [3, 99], "time": [10.5, 20]}, "pump;time\n3;10,5\n99;20\n"
    assert_close(run("predict fit.nc - --format csv", text).table, fit.predict(new))
    assert_close(run("predict fit.nc - --effect --format csv", text).table, fit.predict(new, effect=True))
    assert run("predict fit.nc - --total --format json", text).json[0]["upper"] == fit.predict_total(new)["upper"]
    assert_close(run("contrast fit.nc 10 1 --format csv").table, fit.contrast(10, 1))
    ranks = run("ranks fit.nc --above 1 --format csv").table
    assert_close(ranks, fit.ranks().assign(p_above=fit.exceedance(1)["probability"]), ["median", "p_above"])
    prior = run("as-prior fit.nc --components 1 --robust 0.2 --update 4 14 --format json").out
    assert hm.MixturePrior.from_json(prior) == fit.as_prior(1, robust=0.2).update(4, 14)


@pytest.mark.parametrize("flags", ["--covariates x --categorical arm", "--covariates x,arm --categorical arm"])
def test_covariates_reach_the_fit_and_can_be_contrasted(run, flags):
    data = hm.datasets.eight_schools().assign(x=np.arange(8), arm=[1, 2] * 4)
    data.to_csv("eight_schools.csv", index=False)
    model = hm.normal_normal(data, estimate="effect", se="se", group="school", covariates="x", categorical="arm")
    assert_close(run(f"{SCHOOLS} {flags} --method exact --save fit.nc --format csv").table, model.exact().groups())
    contrast = run("contrast fit.nc 2 1 --covariate arm --format csv").table
    assert_close(contrast, model.exact().contrast(2, 1, covariate="arm"))


@pytest.mark.parametrize("flag", ["--wide", "--times 8 15 22 29 36"])
def test_wide_growth_data(run, flag):
    wide = hm.datasets.rat_growth().pivot(index="rat", columns="day", values="weight").to_csv()
    options = "--origin 0 --pooling none --method exact --format csv"
    assert_close(
        run(f"linear-growth - --group rat {flag} {options}", wide).table,
        run(f"{COMMANDS['rat_growth']} {options}").table,
    )


def test_effect_sizes_pipe_into_a_meta_analysis(run):
    studies = "Made-up trials\nstudy;died;treated_total;control_events;control_total\nA;4;20;10;20\nB;5;25;5;50\n"
    result = run("effect-sizes log-risk-ratio - --treated-events died", studies)
    assert result.table["estimate"].tolist() == pytest.approx(np.log([0.4, 2]))
    command = "normal-normal - --estimate estimate --se se --group study --pooling none --scale exp --format csv"
    assert run(command, result.out).table["median"].tolist() == pytest.approx([0.4, 2])


SLICES = "site,g,y\n" + "".join(f"{site},{g},{y}\n" for site in "NS" for g, y in enumerate([1, 5, 9, 4]))
BY_SITE = "gamma-poisson - --events y --group g --by site --method exact"


def test_by_fits_each_slice_and_reports_a_bad_one(run):
    result = run(f"{BY_SITE} --format csv", SLICES + "W,1,-2\n")
    groups = pd.read_csv(io.StringIO(result.out))
    assert result.status == 1
    assert "'W': 1 row cannot be used" in result.err
    assert_close(groups[groups["site"] == "S"], hm.gamma_poisson(events=[1, 5, 9, 4]).exact().groups())
    assert [row["ok"] for row in run(f"{BY_SITE} --format json", SLICES).json["diagnostics"]] == [True, True]
    assert "tau" in run(BY_SITE, SLICES).out


def test_a_scheduler_gives_the_same_tables(run):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        remote = run(f"{BY_SITE} --format csv --scheduler {cluster.scheduler_address}", SLICES)
        assert cluster.workers[0].state.executed_count
    assert remote[:2] == run(f"{BY_SITE} --format csv", SLICES)[:2]


def test_help_errors_and_exact_fits_never_load_the_sampler(run):
    script = f"""
import sys
from hiermodels.cli import main
assert main(["--help"]) == main(["linear-growth", "--help"]) == 0
assert not {{"numpy", "pandas"}} & set(sys.modules)
assert main("{PUMPS} --covariates typo".split()) == main("{PUMPS} --prior tau=LogFlat()".split()) == 2
assert main("{PUMPS} --method exact".split()) == 0
assert not {{"pymc", "pytensor", "nutpie", "numba", "arviz", "xarray", "matplotlib"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_wide_columns_take_their_times_and_may_be_groups(run):
    options = "--method empirical-bayes --format csv"
    across = "id,start,d2,d5\na,1,5.2,10.9\nb,2,4.1,7.2\nc,0,8.3,19.8\nd,3,5.1,9.3\n"
    down = "t,a,b,c,d\n0,1,2,0,3\n2,5.2,4.1,8.3,5.1\n5,10.9,7.2,19.8,9.3\n"
    first = run(f"linear-growth - --group id --times start=0 d2 d5 {options}", across).table
    second = run(f"linear-growth - --time t --wide {options}", down).table
    assert first["median"].tolist() == pytest.approx(second["median"].tolist())
    assert first.query("parameter == 'slope'")["median"].tolist() == pytest.approx([1.97, 1.04, 3.95, 1.27], abs=0.05)


@pytest.mark.parametrize(("platform", "status"), [("win32", 141), ("linux", 2)])
def test_a_closed_pipe_is_an_invalid_argument_on_windows(monkeypatch, platform, status):
    def fail(arguments):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(program, "app", fail)
    monkeypatch.setattr(program, "sys", SimpleNamespace(platform=platform, stdout=sys.__stdout__, stderr=sys.stderr))
    monkeypatch.setattr(program, "os", SimpleNamespace(dup2=lambda *_: None, open=lambda *_: 0, devnull="", O_WRONLY=0))
    assert cli.main([]) == status


def test_a_denied_folder_is_tried_once(monkeypatch, tmp_path):
    tries = []

    def deny(path, *_, **__):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(hm.DataError, match="Permission denied"):
        patch.setattr("os.open", deny)
        writing.check_writable(tmp_path / "fit.nc")
    assert [Path(path).name[:8] for path in tries] == [".fit.nc."]


NESTED = "y ~ x + arm + (1 | school/room)"


@pytest.fixture
def pupils(run):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"school": np.repeat(list("FEDCBA"), 12), "room": np.tile(np.repeat([1, 2, 3], 4), 6)})
    data = data.assign(x=rng.normal(size=72).round(2), arm=["new", "old, large"] * 36, n=40)
    effects = np.repeat(rng.normal(size=6), 12) + np.repeat(rng.normal(size=18), 4)
    data["y"] = (data["x"] + effects + rng.normal(size=72)).round(2)
    data["passed"] = rng.binomial(40, 1 / (1 + np.exp(-np.repeat(np.linspace(-1, 1, 6), 12))))
    data.to_csv("pupils.csv", index=False)
    return data


def test_a_multilevel_fit_prints_every_term_s_groups(run, pupils):
    options = "--reference 'arm=old, large' --prior 'tau[1|school]=HalfNormal(0.2)' --method exact --save fit.nc"
    document = run(f"multilevel pupils.csv '{NESTED}' {options} --format json").json
    priors = {"tau[1|school]": hm.priors.HalfNormal(0.2)}
    expected = hm.multilevel(pupils, NESTED, reference={"arm": "old, large"}, priors=priors).exact()
    assert_close(pd.DataFrame(document["population"]), expected.population())
    assert "arm[new]" in [row["parameter"] for row in document["population"]]
    for table in (pd.DataFrame(document["groups"]), run("summary fit.nc --format csv").table):
        assert len(table) == 6 + 18
        for term in ("1|school", "1|school:room"):
            own = table[table["parameter"] == term]
            assert own["group"].tolist() == expected.groups(term).index.tolist()
            assert_close(own, expected.groups(term))
    for command in ("groups fit.nc", "summary fit.nc --all-groups"):
        lines = run(command).out.splitlines()
        assert sum(line.startswith(("A  ", "A / ")) for line in lines) == 1 + 3


def test_a_saved_multilevel_fit_answers_for_any_term(run, pupils):
    fit = hm.multilevel(pupils, NESTED).empirical_bayes()
    fit.save("fit.nc")
    term, chances = "--parameter '1|school' --format csv", ["probability", "fdr"]
    assert_close(run(f"groups fit.nc {term} --prob 0.8").table, fit.groups("1|school", 0.8))
    assert_close(run(f"exceedance fit.nc {term}").table, fit.exceedance(None, "1|school"), chances)
    below = fit.exceedance(-0.5, "1|school", below=True)
    assert_close(run(f"exceedance fit.nc --below -0.5 {term}").table, below, chances)
    assert_close(run(f"ranks fit.nc --above 0.5 {term}").table, fit.exceedance(0.5, "1|school"), ["fdr"])
    assert_close(run(f"contrast fit.nc A B {term}").table, fit.contrast("A", "B", "1|school"))
    assert_close(run("heterogeneity fit.nc --format csv").table, fit.heterogeneity())
    assert_close(
        run("means fit.nc --by arm --at x=-1,0 --at x=2 --format csv").table, fit.means("arm", {"x": [-1, 0, 2]})
    )
    assert_close(run("means fit.nc --at 'arm=old, large' --format csv").table, fit.means(at={"arm": "old, large"}))
    assert "'1|school'" in run("groups fit.nc --parameter 'x|school'").err


def test_outliers_means_and_joint_tests_of_a_classic_fit(run):
    data = hm.datasets.eight_schools().assign(dose=np.arange(8.0), arm=list("ab") * 4)
    fit = hm.normal_normal(data, estimate="effect", se="se", group="school", covariates=["dose", "arm"]).exact()
    fit.save("fit.nc")
    outliers = run("outliers fit.nc --fdr 0.9 --format csv").table
    assert_close(outliers, fit.outliers(fdr=0.9), ["p_value", "q_value"])
    assert outliers["outlier"].tolist() == fit.outliers(fdr=0.9)["outlier"].tolist()
    assert_close(run("means fit.nc --by arm --at dose=1,2 --format csv").table, fit.means("arm", {"dose": [1, 2]}))
    assert_close(run("joint-test fit.nc --term arm --format csv").table, fit.joint_test("arm"), ["chi2"])


def test_provider_profiling_names_its_method_in_every_format(run, pupils):
    options = "--family binomial --trials n --method empirical-bayes --save fit.nc"
    assert run(f"multilevel pupils.csv 'passed ~ 1 + (1 | school)' {options}").status == 0
    result = run("standardized fit.nc --format csv")
    assert result.table["observed"].tolist() == pupils.groupby("school", sort=False)["passed"].sum().tolist()
    assert result.table["verdict"].iloc[[0, -1]].tolist() == ["lower", "higher"]
    for text in (result.err, run("standardized fit.nc").out, run("standardized fit.nc --format json").json["method"]):
        assert "Indirect standardisation" in text


def test_by_takes_a_formula_and_its_family(run, pupils):
    formula, options = "passed ~ 1 + (1 | school)", "--family binomial --trials n --method empirical-bayes"
    table = run(f"multilevel pupils.csv '{formula}' {options} --by arm --format json").json["population"]
    alone = hm.multilevel(pupils.query("arm == 'new'"), formula, family="binomial", trials="n").empirical_bayes()
    np.testing.assert_allclose(
        pd.DataFrame(table).query("arm == 'new'")["median"], alone.population()["median"], atol=1e-4
    )


TRIALS = "trial,died,treated_total,control_events,control_total\nA,0,50,3,48\nB,2,90,7,95\nC,5,60,4,61\nD,0,20,0,20\n"


@pytest.mark.parametrize("shape", [{}, {"population": "student_t", "nu": 3}])
def test_two_arm_studies_from_standard_input(run, shape):
    flags = "--population student-t --nu 3 --method empirical-bayes" if shape else "--method exact"
    table = run(f"two-arm - --treated-events died --group trial {flags} --format csv", TRIALS).table
    model = hm.two_arm(pd.read_csv(io.StringIO(TRIALS)), treated_events="died", group="trial", **shape)
    assert_close(table, (model.empirical_bayes() if shape else model.exact()).groups())


def test_a_population_and_a_reference_reach_normal_normal(run):
    data = hm.datasets.eight_schools().assign(arm=list("ab") * 4)
    data.to_csv("eight_schools.csv", index=False)
    model = hm.normal_normal(data, estimate="effect", se="se", group="school", population="spike_slab", null=5)
    table = run(f"{SCHOOLS} --population spike_slab --null 5 --method exact --format csv").table
    assert_close(table, model.exact().groups(), ["mean", "p_effect"])
    document = run(f"{SCHOOLS} --covariates arm --reference arm=b --method empirical-bayes --format json").json
    assert "arm[a]" in [row["parameter"] for row in document["population"]]


def test_a_long_summary_lists_every_group_on_request(run):
    def labels_shown(count, flags=""):
        data = "g,y\n" + "".join(f"site{i:02},{i * i % 23}\n" for i in range(count))
        result = run(f"gamma-poisson - --events y --group g --method empirical-bayes {flags}", data)
        return sum(f"site{i:02}" in result.out for i in range(count)), "--all-groups" in result.out

    assert labels_shown(60, "--all-groups") == (60, False)
    assert labels_shown(13) == (13, False)
    shown, told = labels_shown(60)
    assert shown < 30
    assert told


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("multilevel", ["--group", "--covariates", "--priors"]),
        ("beta-binomial", ["--population", "--family"]),
        ("two-arm", ["--priors", "--treated-mean"]),
        ("example", ["--by", "--workers"]),
        ("outliers", ["--prob", "--scale"]),
    ],
)
def test_help_lists_only_the_options_that_apply(run, command, absent):
    words = run(f"{command} --help").out.split()
    assert "--format" in words
    assert not set(absent) & set(words)


def test_the_json_of_a_meta_analysis_has_the_field_s_words(run):
    document = run(f"{SCHOOLS} --method empirical-bayes --format json").json
    # The schools' best tau is zero, which leaves the mean weighted by precision.
    data, found = hm.datasets.eight_schools(), document["meta_analysis"]
    assert found["pooled_effect"]["median"] == pytest.approx(np.average(data["effect"], weights=data["se"] ** -2.0))
    assert found["I2"]["median"] == pytest.approx(0, abs=1e-6)
    found = run(f"{SCHOOLS} --method exact --format json").json["meta_analysis"]
    assert found["prediction_interval"]["lower"] < found["pooled_effect"]["lower"] < 0
    assert 0.025 < found["p_pooled_below_no_effect"] < 0.5
    heavy = run(f"{SCHOOLS} --population student-t --nu 2 --method empirical-bayes --format json").json
    assert heavy["meta_analysis"]["I2"] is None
    assert "meta_analysis" not in run(f"{PUMPS} --method empirical-bayes --format json").json


def test_a_saved_meta_analysis_gives_its_tables(run):
    data, columns = hm.datasets.eight_schools()[:5], {"estimate": "effect", "se": "se", "group": "school"}
    fit, without_a = (hm.normal_normal(rows, **columns).exact() for rows in (data, data[1:]))
    fit.save("fit.nc")
    expected = without_a.population(0.8).loc[["mu"]]
    assert_close(run("leave-one-out fit.nc --prob 0.8 --format csv").table[:1], expected)
    cumulative = run("cumulative fit.nc --order B C D E A --prob 0.8 --format csv").table
    assert cumulative["school"].tolist() == list("BCDEA")
    assert_close(cumulative[3:4], expected)
    assert run("studies fit.nc --format csv").table["observed"].tolist() == data["effect"].tolist()
    egger = run("small-study-effects fit.nc --format csv").table.set_index("test").loc["Egger"]
    assert egger["slope"] == pytest.approx(np.polyfit(data["se"], data["effect"], 1, w=1 / data["se"])[0])
    hm.examples.pumps().empirical_bayes().save("pumps.nc")
    assert run("leave-one-out pumps.nc")[:2] == (2, "")


@pytest.mark.parametrize(
    ("measure", "scale", "expected"),
    [("fisher-z --correlation r", "tanh", [0.3, -0.5]), ("logit-proportion --events cases", "expit", [0.2, 0.5])],
)
def test_correlations_and_proportions_come_back_on_their_own_scale(run, measure, scale, expected):
    sizes = run(f"effect-sizes {measure} - --total n", "study,r,cases,n\nA,0.3,20,100\nB,-0.5,40,80\n")
    command = f"normal-normal - --estimate estimate --se se --pooling none --scale {scale} --method exact --format csv"
    assert run(command, sizes.out).table["median"].tolist() == pytest.approx(expected)


def test_the_report_takes_the_user_s_words(run):
    words = "--outcome-name 'breakdown rate' --unit 'per kilohour'"
    assert run(f"{PUMPS} --method empirical-bayes --report report.html {words}").status == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "breakdown rate" in page
    assert "per kilohour" in page


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """A saved fit, and its path."""
    exact = hm.multilevel(real_data.depression_trial(), "score ~ baseline + arm * visit + (1 | patient)").exact()
    return exact, exact.save(tmp_path_factory.mktemp("trial") / "trial.nc")


AVERAGES = {
    "means --by arm --at baseline=10,20.5 --at visit=m8": lambda x: x.means(
        "arm", {"baseline": [10, 20.5], "visit": "m8"}
    ),
    "contrast BtheB TAU --covariate arm --at visit=m8": lambda x: x.contrast(
        "BtheB", "TAU", covariate="arm", at={"visit": "m8"}
    ),
    "pairwise arm --by visit --against TAU --groups new": lambda x: x.pairwise(
        "arm", "visit", against="TAU", groups="new"
    ),
    "slopes baseline --by arm --prob 0.5": lambda x: x.slopes("baseline", "arm", prob=0.5),
    "joint-test --term visit --by arm": lambda x: x.joint_test("visit", by="arm"),
    "r2 --by visit": lambda x: x.r2(by="visit"),
    "ranks --parameter arm --by visit": lambda x: x.ranks("arm", by="visit"),
}


@pytest.mark.parametrize("command", AVERAGES)
def test_an_average_is_the_librarys_and_says_what_it_means(run, trial, command):
    (name, rest), expected = command.split(" ", 1), AVERAGES[command](trial[0])
    result = run(f"{name} {trial[1]} {rest} --format csv")
    assert_close(result.table, expected, expected.columns)
    assert result.table.columns[: expected.index.nlevels].tolist() == expected.index.names
    assert result.err.strip() == expected.attrs["meaning"]
    assert " ".join(run(f"{name} {trial[1]} {rest}").out.split()).endswith(expected.attrs["meaning"])


def test_a_census_file_as_a_spreadsheet_saves_it(run, trial):
    Path("census.csv").write_text("Census\n\nSTATE;Arm;visit;baseline;people\nx;TAU;m2;20,5;10\n\nx;BtheB;m8;30;5\n")
    cells = {"state": "x", "arm": ["TAU", "BtheB"], "visit": ["m2", "m8"], "baseline": [20.5, 30], "people": [10, 5]}
    table = run(f"means {trial[1]} --over census.csv --weights people --by state --format csv").table
    assert_close(table, trial[0].means("state", over=cells, weights="people"))


def test_each_column_of_labels_is_under_its_heading(run, trial):
    heading, first = run(f"pairwise {trial[1]} arm --by visit").out.splitlines()[:2]
    assert [heading.index(name) for name in ("arm", "against")] == [first.index(name) for name in ("TAU", "BtheB")]


def test_saved_fits_side_by_side(run, trial):
    plain = hm.multilevel(trial[0].model.data, "score ~ baseline + (1 | patient)").exact()
    plain.save("plain.nc")
    table = run(f"table plain.nc {trial[1]} --format csv").table.set_index("parameter")
    assert table["trial"].tolist() == hm.table(plain=plain, trial=trial[0])["trial"].str.replace("-", "−").tolist()
    scores = run(f"compare plain.nc {trial[1]} --by row --format csv").table.set_index("model")["elpd"]
    assert scores["plain"] == pytest.approx(plain.loo("row").sum())


def test_a_map_is_read_from_a_file(run):
    counts, pairs = correlated.area_counts(20, np.random.default_rng(0))
    counts.to_csv("counts.csv", index=False)
    pairs.to_csv("pairs.csv", index=False, sep=";")
    model = hm.multilevel(counts, "cases ~ x + (1 | area)", family="poisson", exposure="expected", neighbours=pairs)
    command = "multilevel counts.csv 'cases ~ x + (1 | area)' --family poisson --exposure expected --format csv"
    found = run(f"{command} --neighbours area=pairs.csv --method empirical-bayes").table
    assert_close(found, model.empirical_bayes().groups())


def test_a_formula_with_no_group_term_prints_its_population(run):
    rows, formula = correlated.trial(40, 3, np.random.default_rng(0)), "y ~ baseline + ar1(week | patient)"
    rows.to_csv("trial.csv", index=False)
    command, population = (
        f"multilevel trial.csv '{formula}' --method exact",
        hm.multilevel(rows, formula).exact().population(),
    )
    assert_close(run(f"{command} --format csv").table, population)
    assert "groups" not in run(f"{command} --format json").json
    assert (
        run(f"{command} --by arm --workers 1 --format csv").table["parameter"].tolist() == 2 * population.index.tolist()
    )
