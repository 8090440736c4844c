"""Missing values, codes, categories and file formats as people bring them."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import rdata

import hiermodels as hm
from hiermodels import cli

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "site": rng.choice([*"abcdef"], 90),
        "arm": rng.choice(["placebo", "drug"], 90),
        "age": rng.integers(25, 85, 90),
        "y": rng.normal(size=90).round(2),
    }
)
FORMULA = "y ~ arm + age + (1 | site)"
UNITS = pd.DataFrame({"unit": range(12), "k": rng.integers(2, 15, 12), "n": 50, "kind": ["7", "12", "30"] * 4})


def csv(frame, **options):
    return io.StringIO(frame.to_csv(**{"index": False} | options))


def coefficients(model):
    return list(model.hierarchy.parameters.coefficients)


def changed(column, values, frame=ROWS):
    frame = frame.astype({column: object})
    frame.loc[list(values), column] = list(values.values())
    return frame.infer_objects()


# Missing values


@pytest.mark.parametrize("text", ["NA", "N/A", "NULL", "nan", "."])
def test_the_usual_texts_for_missing_are_not_levels(text):
    frame = changed("site", {7: text}, changed("arm", {2: text}))
    with pytest.raises(hm.DataError, match=r"(?s)'arm', line 4.*'site', line 9.*na_values"):
        hm.multilevel(csv(frame), FORMULA)
    model = hm.multilevel(csv(frame), FORMULA, missing="drop")
    assert model == hm.multilevel(ROWS.drop([2, 7]), FORMULA)
    assert f"{text!r} was read as missing" in model.notes[0]


def test_na_is_missing_in_every_builder():
    frame = changed("kind", {3: "NA"}, UNITS.assign(kind=["x", "y", "z"] * 4))
    model = hm.beta_binomial(csv(frame), successes="k", trials="n", covariates=["kind"], missing="drop")
    assert coefficients(model) == ["kind[y]", "kind[z]"]
    with pytest.raises(hm.DataError, match="no value of 'kind'"):
        hm.fit_many(csv(frame), "kind", successes="k", trials="n")
    studies = frame.assign(events=frame["k"] + 30, total=100)
    assert "NA" not in hm.effect_sizes.logit_proportion(csv(studies))["kind"].tolist()


@pytest.mark.parametrize("na_values", [[], [""], {"Site": []}, ["?"]])
def test_a_country_can_be_called_na(na_values):
    frame = ROWS.replace({"site": {"a": "NA"}})
    assert hm.multilevel(csv(frame), FORMULA, na_values=na_values) == hm.multilevel(frame, FORMULA)


def test_a_fitted_na_is_known_in_new_rows():
    frame = ROWS.replace({"site": {"a": "NA"}})
    for model in (hm.multilevel(frame, "y ~ (1 | site)"), hm.normal_normal(frame, value="y", group="site")):
        assert model.exact().predict(io.StringIO("site\nNA\nb\n"))["seen"].all()


def test_naming_a_code_leaves_the_usual_texts_missing():
    frame = changed("age", {5: 999}, changed("arm", {2: "NA"}))
    model = hm.multilevel(csv(frame), FORMULA, na_values=[999], missing="drop")
    assert model == hm.multilevel(ROWS.drop([2, 5]), FORMULA)


@pytest.mark.parametrize("form", [lambda frame: frame, csv, pl.from_pandas])
@pytest.mark.parametrize("codes", [{4: 9999}, {1: 999, 8: 999, 30: 999}, {3: -99}, {3: -9}, {0: 998, 1: 999}])
def test_a_code_far_from_the_rest_is_refused_until_settled(form, codes):
    frame = changed("age", codes)
    with pytest.raises(hm.DataError, match=r"(?s)column 'age'.*looks like a code.*na_values"):
        hm.multilevel(form(frame), FORMULA)
    model = hm.multilevel(form(frame), FORMULA, na_values={"age": list(codes.values())}, missing="drop")
    assert model == hm.multilevel(ROWS.drop(list(codes)), FORMULA)
    assert len(hm.multilevel(form(frame), FORMULA, na_values={"age": []}).data) == 90


def test_codes_are_found_in_outcomes_and_in_classic_covariates():
    with pytest.raises(hm.DataError, match="-999 looks like a code"):
        hm.normal_normal(changed("y", {6: -999}), value="y", group="site")
    with pytest.raises(hm.DataError, match="9999 looks like a code"):
        hm.beta_binomial(UNITS.assign(beds=[*range(200, 310, 10), 9999]), successes="k", trials="n", covariates="beds")


@pytest.mark.parametrize("ages", [{0: 99}, {0: 9}, {0: 250}])
def test_a_value_that_could_be_real_is_kept(ages):
    assert len(hm.multilevel(changed("age", ages), FORMULA).data) == 90


def test_the_command_line_takes_missing_values(tmp_path, capfd):
    changed("age", {3: -99}, ROWS.replace({"site": {"a": "NA"}})).to_csv(tmp_path / "rows.csv", index=False)
    command = ["multilevel", str(tmp_path / "rows.csv"), FORMULA, "--method", "empirical-bayes", "--missing", "drop"]
    assert cli.main([*command, "--na-values", "age=-99", "--na-values", "site="]) == 0
    assert "89 rows (site: 6)" in capfd.readouterr().out
    assert cli.main([*command, "--na-values", "-99", "--na-values", ""]) == 0
    assert "89 rows (site: 6)" in capfd.readouterr().out


@pytest.mark.parametrize("column", ["age", "site", "y"])
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_a_column_with_no_values_is_named(column, missing):
    with pytest.raises(hm.DataError, match=f"Column '{column}' has no value in any row"):
        hm.multilevel(csv(ROWS.assign(**{column: np.nan}), na_rep="NA"), FORMULA, missing=missing)


# Categories


@pytest.mark.parametrize("form", [lambda frame: frame, lambda frame: frame.astype(object), pl.from_pandas])
def test_digits_that_are_text_in_a_frame_are_a_category(form):
    frame = ROWS.assign(dose=np.tile([5, 10, 40], 30).astype(str))
    assert coefficients(hm.multilevel(form(frame), "y ~ dose + (1 | site)"))[1:] == ["dose[10]", "dose[40]"]
    model = hm.beta_binomial(form(UNITS), successes="k", trials="n", covariates=["kind"])
    assert coefficients(model) == ["kind[12]", "kind[30]"]


def test_digits_in_a_file_are_a_category_only_with_leading_zeros():
    for cells, names in ((["007", "012", "130"], ["code[012]", "code[130]"]), (["7", "12", "130"], ["code"])):
        assert coefficients(hm.multilevel(csv(ROWS.assign(code=cells * 30)), "y ~ code + (1 | site)"))[1:] == names


def test_measurements_that_were_read_as_text_stay_numbers():
    assert coefficients(hm.multilevel(ROWS.astype({"y": str}), "age ~ y + (1 | site)")) == ["Intercept", "y"]


def test_stray_spellings_of_a_level_are_refused_by_row():
    frame = changed("arm", {4: "DRUG", 9: "drug."})
    with pytest.raises(hm.DataError, match=r"'drug'.*'DRUG' \(row 4\).*'drug\.' \(row 9\)"):
        hm.multilevel(frame, FORMULA)
    assert len(coefficients(hm.multilevel(frame, FORMULA, categorical="arm"))) == 5
    with pytest.raises(hm.DataError, match=r"'X' \(row 11\)"):
        hm.beta_binomial(UNITS.assign(kind=[*"xy" * 5, "x", "X"]), successes="k", trials="n", covariates=["kind"])
    assert len(coefficients(hm.multilevel(ROWS.assign(gene=["AA", "Aa", "aa"] * 30), "y ~ gene + (1 | site)"))) == 3


def dictionary(frame):
    return pa.table({name: pa.array(x).dictionary_encode() if name == "arm" else x for name, x in frame.items()})


@pytest.mark.parametrize(
    "form",
    [
        dictionary,
        lambda frame: dictionary(frame).to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame: pl.from_pandas(frame).cast({"arm": pl.Categorical}),
    ],
)
def test_an_unordered_dictionary_is_sorted(form):
    frame = ROWS.sort_values("arm", ascending=False)
    assert "arm[placebo]" in coefficients(hm.multilevel(form(frame), FORMULA))


def test_an_ordered_type_keeps_its_order():
    frame = pl.from_pandas(ROWS).cast({"arm": pl.Enum(["placebo", "drug"])})
    assert "arm[drug]" in coefficients(hm.multilevel(frame, FORMULA))


def test_integer_labels_from_arrow():
    frame = pd.read_csv(csv(UNITS), dtype_backend="pyarrow")
    assert hm.beta_binomial(frame, successes="k", trials="n", group="unit").data["unit"].tolist() == list(range(12))


def test_durations_in_words_are_days():
    frame = ROWS.assign(wait=["5 days", "1 day", "36 hours"] * 30)
    assert hm.multilevel(csv(frame), "y ~ wait + (1 | site)").data["wait"][:3].tolist() == [5, 1, 1.5]
    assert hm.linear_growth(frame, value="y", time="wait", group="site").data["wait"][:3].tolist() == [5, 1, 1.5]
    visits = ROWS.assign(visit=["baseline", "5 days", "9 days"] * 30)
    assert len(coefficients(hm.multilevel(visits, "y ~ visit + (1 | site)"))) == 3


# Formats


WRITERS = {
    "rows.dta": lambda path: ROWS.astype({"arm": "category"}).to_stata(path, write_index=False),
    "rows.sav": lambda path: pyreadstat.write_sav(
        ROWS.assign(arm=1.0 + (ROWS["arm"] == "placebo")),
        path,
        variable_value_labels={"arm": {1: "drug", 2: "placebo"}},
    ),
    "rows.xpt": lambda path: pyreadstat.write_xport(ROWS, path, file_format_version=5),
    "rows.rds": lambda path: rdata.write_rds(path, ROWS.astype({"site": object, "arm": "category"})),
    "rows.RData": lambda path: rdata.write_rda(path, {"n": 3, "rows": ROWS.astype({"site": object, "arm": object})}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_files_of_statistical_packages(tmp_path, name):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(hm.multilevel(tmp_path / name, FORMULA).data, hm.multilevel(ROWS, FORMULA).data)
    (tmp_path / name).write_bytes(b"site,y\na,1\n")
    with pytest.raises(hm.DataError, match="not a readable"):
        hm.multilevel(tmp_path / name, FORMULA)


def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch):
    WRITERS["rows.rds"](tmp_path / "rows.rds")
    monkeypatch.setitem(sys.modules, "rdata", None)
    with pytest.raises(hm.DataError, match="'formats' extra"):
        hm.multilevel(tmp_path / "rows.rds", FORMULA)


def test_a_number_with_one_labelled_code_is_still_a_number(tmp_path):
    changed("age", {3: 999}).to_stata(tmp_path / "a.dta", write_index=False, value_labels={"age": {999: "refused"}})
    assert hm.multilevel(tmp_path / "a.dta", FORMULA, missing="drop") == hm.multilevel(ROWS.drop(3), FORMULA)


def test_a_quoted_cell_may_hold_what_looks_like_a_row():
    frame = ROWS.assign(remark=["see\ncodes 1,2,3,4,5\nabove", *[""] * 89])
    assert hm.multilevel(csv(frame), FORMULA) == hm.multilevel(ROWS, FORMULA)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_the_short_header_of_write_table(separator):
    numbered = ROWS.set_axis([str(row + 1) for row in ROWS.index])
    text = csv(numbered, index=True, index_label=False, sep=separator, quoting=2)
    assert hm.multilevel(text, FORMULA) == hm.multilevel(ROWS, FORMULA)


def test_a_decimal_comma_is_not_taken_for_a_short_header():
    with pytest.raises(hm.DataError, match="more cells than the header"):
        hm.normal_normal(io.StringIO("id,y\n1,2,5\n2,3,5\n3,1,25\n"), value="y", group="id")


# Surroundings


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_counts_need_no_folder_for_numba_s_cache():
    result = run(
        "import numba.core.caching as caching; caching.CacheImpl._locator_classes = []\n"
        "import hiermodels as hm\n"
        "data = {'g': [0, 0, 1, 1, 2, 2], 'y': [0, 1, 4, 6, 2, 9]}\n"
        "hm.multilevel(data, 'y ~ (1 | g)', family='poisson').empirical_bayes()"
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_a_damaged_fit_gives_its_message_alone(tmp_path, share):
    content = bytearray(hm.examples.pumps().exact().save(tmp_path / "fit.nc").read_bytes()[:-60])
    start = int(share * 4000)
    content[start : start + 200] = bytes(200)
    (tmp_path / "fit.nc").write_bytes(content)
    result = run(f"from hiermodels import cli; cli.main(['summary', {str(tmp_path / 'fit.nc')!r}])")
    assert "is damaged" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["plot", "column", "label", "summary", "outcome"])
def test_any_factor_name_suits_arviz(name):
    import arviz as az

    idata = hm.multilevel(ROWS.rename(columns={"site": name}), f"y ~ (1 | {name})").exact().sample(200, 1, chains=2)
    assert idata.observed_data["outcome"].size == 90 and "outcome" in idata.observed_data.data_vars
    assert len(az.summary(idata)) == 9
    az.plot_forest(idata), az.plot_dist(idata)
