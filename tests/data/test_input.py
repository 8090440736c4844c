"""Frames, arrays, labels, dates and wide tables, and the errors for rows that cannot be used."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hiermodels as hm
from hiermodels import limits

PLAIN = {"g": ["c", "a", "d", "b"], "y": [3, 100, 0, 70], "n": [20, 120, 90, 110]}
ROWS = list(zip(*PLAIN.values(), strict=True))
WEIGHTS = [[10.0, 12.5, 15.0], [11.0, 14.0, 15.5], [9.0, 9.5, 13.0]]


def rates(data, **options):
    return hm.beta_binomial(data, **{"successes": "y", "trials": "n", "group": "g"} | options)


def growth(times, **options):
    data = {"g": np.repeat([1, 2, 3], 3), "t": [*times] * 3, "y": np.ravel(WEIGHTS)}
    return hm.linear_growth(data, value="y", time="t", group="g", **options)


def rows_of(model):
    return list(model.data.itertuples(index=False, name=None))


FORMS = {
    "mapping": lambda: PLAIN,
    "records": lambda: pd.DataFrame(PLAIN).to_dict("records"),
    "structured array": lambda: pd.DataFrame(PLAIN).to_records(index=False),
    "polars": lambda: pl.DataFrame(PLAIN),
    "lazy polars": lambda: pl.LazyFrame(PLAIN),
    "polars categories": lambda: pl.DataFrame(PLAIN).cast({"g": pl.Categorical, "y": pl.UInt8}),
    "polars enum": lambda: pl.DataFrame(PLAIN).cast({"g": pl.Enum([*"abcdz"]), "n": pl.Decimal(9, 2)}),
    "polars columns": lambda: pl.DataFrame(PLAIN).to_dict(),
    "arrow": lambda: pa.table(PLAIN),
    "arrow columns": lambda: {name: pa.array(values) for name, values in PLAIN.items()},
    "nullable": lambda: pd.DataFrame(PLAIN).convert_dtypes(),
    "arrow-backed": lambda: pd.DataFrame(PLAIN).convert_dtypes(dtype_backend="pyarrow"),
    "small integers": lambda: pd.DataFrame(PLAIN).astype({"y": "int8", "n": "uint8"}),
    "small floats": lambda: pd.DataFrame(PLAIN).astype({"y": "float16", "n": "float32"}),
    "objects": lambda: pd.DataFrame(PLAIN | {"y": ["3", 100.0, decimal.Decimal(0), np.int8(70)]}, dtype=object),
    "text": lambda: pd.DataFrame(PLAIN).astype(str),
    "repeated index": lambda: pd.DataFrame(PLAIN, index=[7, 7, 1, 0]),
    "labels in the index": lambda: pd.DataFrame(PLAIN).set_index("g"),
    "unused categories": lambda: pd.DataFrame(PLAIN).astype({"g": pd.CategoricalDtype([*"zdcba"]), "y": "category"}),
    "series in other orders": lambda: {name: pd.Series(x)[:: -1 if name == "n" else 1] for name, x in PLAIN.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_table_gives_the_same_rows(form):
    assert rows_of(rates(FORMS[form]())) == ROWS


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_arrays_stand_in_for_column_names(kind):
    model = hm.beta_binomial(successes=kind(PLAIN["y"]), trials=kind(PLAIN["n"]), group=kind(PLAIN["g"]))
    assert rows_of(model) == ROWS


def test_arrays_may_have_one_size_for_all_and_covariates():
    model = hm.beta_binomial(successes=[1, 2, 5], trials=20, covariates={"dose": [0, 1, 4]})
    assert rows_of(model) == [(0, 1, 20, 0), (1, 2, 20, 1), (2, 5, 20, 4)]


def test_small_integer_types_do_not_overflow_when_rows_are_summed():
    data = pd.DataFrame({"g": [*"aab"], "y": np.int8([100, 100, 3]), "n": np.int8([120, 120, 9])})
    model = rates(data, pooling="none")
    assert model.exact().groups()["observed"].tolist() == pytest.approx([200 / 240, 3 / 9])
    assert "summed" in " ".join(model.notes).lower()


def test_repeated_labels_are_an_error_for_estimates():
    with pytest.raises(hm.DataError, match="'A'"):
        hm.normal_normal(estimate=[1, 2, 3], se=[1, 2, 2], group=[*"ABA"])


def test_a_model_is_unchanged_by_later_edits_to_the_frame_and_survives_pickle():
    frame = pd.DataFrame(PLAIN).astype({"y": float})
    model = rates(frame)
    frame.loc[0, "y"] = 19
    assert rows_of(pickle.loads(pickle.dumps(model))) == ROWS


def test_huge_and_empty_counts_are_kept_exactly():
    rows = [(1, 1_234_567_891, 4_000_000_001), (2, 0, 0), (3, 3.0, 9)]
    assert rows_of(rates(pd.DataFrame(rows, columns=[*"gyn"]))) == rows


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        (["a/b", "Zürich", "NA", "007", "=1+1", "<b>", "$x$", " a "], None),
        (["3", "1", "2"], None),
        (np.uint8([3, 1, 2]), [3, 1, 2]),
        ([3.0, 1.0, 2.0], [3, 1, 2]),
        ([0.5, 1.0, 2.0], ["0.5", "1", "2"]),
        (pd.array([2**53 + 1, 2**53, 1], "Int64"), [2**53 + 1, 2**53, 1]),
        (np.uint64([2**64 - 1, 1]), [str(2**64 - 1), "1"]),
        (pd.Categorical([3, 1, 2], categories=[9, 1, 2, 3]), [3, 1, 2]),
        ([True, False], ["True", "False"]),
        (["a", 1], ["a", "1"]),
        (pd.to_datetime(["2024-03-01", "2024-01-02"]), ["2024-03-01", "2024-01-02"]),
        (pd.period_range("2024Q1", periods=2, freq="Q"), ["2024Q1", "2024Q2"]),
    ],
)
def test_integer_labels_stay_integers_and_others_become_text(given, labels):
    assert hm.gamma_poisson(events=[1] * len(given), group=given).data["group"].tolist() == (labels or given)


def test_two_label_columns_make_one_label():
    data = {"region": ["S", "N", "S", "S"], "ward": [2, 1, 1, 2], "y": [1, 2, 3, 4]}
    model = hm.gamma_poisson(data, events="y", group=["region", "ward"], pooling="none")
    assert model.exact().groups()["observed"].to_dict() == {"S / 2": 2.5, "N / 1": 2, "S / 1": 3}
    with pytest.raises(hm.DataError, match="both read 'a / b / c'"):
        hm.gamma_poisson({"p": ["a / b", "a"], "q": ["c", "b / c"], "y": [1, 2]}, events="y", group=["p", "q"])


@pytest.mark.parametrize("column", PLAIN)
@pytest.mark.parametrize("gap", [np.nan, pd.NA, None])
def test_a_missing_value_is_an_error_unless_its_row_is_dropped(column, gap):
    data = PLAIN | {column: [gap, *PLAIN[column][1:]]}
    with pytest.raises(hm.DataError, match=f"(?s)column '{column}', row 0.*missing='drop'"):
        rates(data)
    model = rates(data, missing="drop")
    assert rows_of(model) == ROWS[1:]
    assert "Dropped 1 of 4 rows" in model.notes[0]


def test_long_identifiers_stay_apart_beside_a_missing_one():
    data = pl.DataFrame({"g": [2**53, None, 2**53 + 1], "y": [1, 2, 3], "n": [9, 9, 9]})
    assert rates(data, missing="drop").data["g"].tolist() == [2**53, 2**53 + 1]


@pytest.mark.parametrize(
    ("builder", "arrays", "message"),
    [
        (hm.beta_binomial, {"successes": [3, 0.4], "trials": [9, 9]}, r"(?s)row 1 \(group 'B'\): found 0.4.*rates"),
        (hm.beta_binomial, {"successes": [3, 10], "trials": [9, 9]}, "'successes', row 1 .*'B'.*found 10"),
        (hm.beta_binomial, {"successes": [3, -1], "trials": [9, 9]}, "'successes', row 1 .*found -1"),
        (hm.beta_binomial, {"successes": [3, 1], "trials": [9, np.inf]}, "'trials', row 1 .*found inf"),
        (hm.beta_binomial, {"successes": [3, "few"], "trials": [9, 9]}, "found 'few'"),
        (hm.beta_binomial, {"successes": [1, 2]}, "0 or 1"),
        (hm.beta_binomial, {"successes": [1, 2], "trials": [9, 9, 9]}, "lengths"),
        (hm.gamma_poisson, {"events": [3, 1], "exposure": [9, -2]}, "'exposure', row 1 .*found -2"),
        (hm.gamma_poisson, {"events": [3, 1], "exposure": [9, 0]}, "row 1 .*'B'"),
        (hm.normal_normal, {"estimate": [3, 1], "se": [0, 0.2]}, r"'se', row 0 \(group 'A'\): found 0"),
        (hm.normal_normal, {"estimate": [3, 1], "variance": [1, -2]}, "'variance', row 1 .*found -2"),
        (hm.normal_normal, {"estimate": [3, 1]}, "with se or variance"),
    ],
)
def test_an_impossible_row_is_named_with_its_column_and_value(builder, arrays, message):
    with pytest.raises(hm.DataError, match=message):
        builder(group=["A", "B"], **arrays)


def test_all_bad_rows_are_counted_and_the_first_ten_shown():
    with pytest.raises(hm.DataError, match="25 rows cannot be used") as caught:
        hm.beta_binomial(successes=[-1, 30] * 12 + [np.inf, 1], trials=20)
    assert [f"row {i}:" in str(caught.value) for i in range(12)] == [True] * 10 + [False] * 2


def test_variance_and_se_give_the_same_posterior():
    y, se = [0.1, 0.5, -0.2, 0.9], np.array([0.2, 0.1, 0.3, 0.2])
    tables = [hm.normal_normal(estimate=y, **given).exact().population() for given in ({"se": se}, {"variance": se**2})]
    pd.testing.assert_frame_equal(*tables)


def test_a_covariate_of_rows_gets_the_call_that_takes_it():
    with pytest.raises(hm.DataError) as caught:
        rates(PLAIN | {"g": [*"aabb"], "age": [50, 60, 70, 70]}, covariates="age")
    assert 'hm.multilevel(data, "y ~ age + (1 | g)", family="binomial", trials="n")' in str(caught.value)


def test_a_mistyped_name_gets_the_nearest_match():
    with pytest.raises(hm.DataError, match="Did you mean 'tumors'"):
        hm.beta_binomial(hm.datasets.rat_tumors(), successes="tumours", trials="rats")
    with pytest.raises(TypeError, match="Did you mean 'pooling'"):
        rates(PLAIN, poling="none")


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-05", "2024-01-14", "2024-02-03"],
        ["05/01/2024", "14/01/2024", "03/02/2024"],
        ["1/5/24", "1/14/24", "2/3/24"],
        ["1/5/2024 12:00 AM", "1/14/2024 12:00 AM", "2/3/2024 12:00 AM"],
        [20240105, 20240114, 20240203],
        ["5.1.2024", "14.1.2024", "3.2.2024"],
        ["05-Jan-24", "14 January 2024", "Feb 3, 2024"],
        ["2024-01-05T01:00+01:00", "2024-01-14T00:00Z", "2024-02-03"],
        [datetime.date(2024, 1, 5), datetime.date(2024, 1, 14), datetime.date(2024, 2, 3)],
        pd.to_datetime(["2024-01-05", "2024-01-14", "2024-02-03"]).as_unit("s"),
        pd.PeriodIndex(["2024-01-05", "2024-01-14", "2024-02-03"], freq="D"),
    ],
)
def test_times_may_be_dates(times):
    assert growth(times).data["t"][:3].tolist() == [*pd.to_datetime(["2024-01-05", "2024-01-14", "2024-02-03"])]


def test_dates_and_durations_count_in_days():
    days = pd.to_timedelta([0, 9, 29], unit="D")
    models = (
        growth([0, 9, 29], origin=9, pooling="none"),
        growth(days, origin=days[1], pooling="none"),
        growth(pd.Timestamp("2024-01-05") + days, origin="2024-01-14", pooling="none"),
    )
    numbers, *others = (model.exact().groups()[["median", "sd"]].to_numpy() for model in models)
    for other in others:
        np.testing.assert_allclose(other, numbers, rtol=1e-6)


def test_a_date_that_could_be_day_or_month_first_needs_the_order():
    times = ["01/02/2024", "01/03/2024", "01/04/2024"]
    with pytest.raises(hm.DataError, match="'01/02/2024' could be.*--date-order"):
        growth(times)
    assert growth(times, date_order="day-first").data["t"][0] == pd.Timestamp("2024-02-01")
    assert growth(times, date_order="month-first").data["t"][0] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize("times", [["2024-01-05", "2024-02-30", "2024-03-01"], ["2024-01-05", "24-01-06", "17"]])
def test_a_cell_that_is_no_clear_date_is_refused(times):
    with pytest.raises(hm.DataError, match=f"found '{times[1]}'"):
        growth(times)


@pytest.mark.parametrize(
    ("headers", "times"),
    [
        ([8, 15, 22], [8, 15, 22]),
        (["day 8", "Day15", "day 22"], [8, 15, 22]),
        (["week-1", "week-2", "week-10"], [1, 2, 10]),
        (["-1", "0.5", "2,5"], [-1, 0.5, 2.5]),
        (["2024-01-05", "2024-01-14", "2024-02-03"], pd.to_datetime(["2024-01-05", "2024-01-14", "2024-02-03"])),
    ],
)
def test_wide_data_give_the_long_data_s_model(headers, times):
    wide = pd.DataFrame(WEIGHTS, columns=headers).assign(g=[1, 2, 3], remark="fed")
    assert hm.linear_growth(wide, group="g", wide=True, value="y", time="t") == growth(times)


def test_wide_columns_that_are_in_doubt_must_be_listed():
    wide = pd.DataFrame(WEIGHTS, columns=["d1", "d2", "d3"]).assign(g=[1, 2, 3], pm10=4)
    with pytest.raises(hm.DataError, match="List the time columns"):
        hm.linear_growth(wide, group="g", wide=True)
    assert hm.linear_growth(wide, group="g", wide=["d1", "d2", "d3"], value="y", time="t") == growth([1, 2, 3])


def test_a_gap_in_wide_data_is_traced_to_its_own_row_and_column():
    wide = pd.DataFrame(WEIGHTS, columns=["d1", "d2", "d3"]).assign(g=[*"abc"], d2=[1, np.nan, 2])
    with pytest.raises(hm.DataError, match=r"row 1 under 'd2' \(g 'b'\)"):
        hm.linear_growth(wide, group="g", wide=True)
    assert len(hm.linear_growth(wide, group="g", wide=True, missing="drop").data) == 8


def test_rows_and_draws_past_their_limits_are_refused_before_any_work():
    with pytest.raises(hm.DataError, match="limit of 20,000,000 rows"):
        hm.gamma_poisson(events=np.broadcast_to(1, limits.ROWS + 1))
    with pytest.raises(ValueError, match="past the limit"):
        rates(PLAIN).fit(draws=10**9)
    draws = hm.gamma_poisson(events=np.ones(130_000), pooling="none").exact().sample(4000).posterior["theta"]
    with pytest.raises(ValueError, match="past the limit"):
        draws.to_numpy()


@pytest.mark.parametrize("missing", [None, ""])
def test_an_empty_choice_for_missing_values_is_refused(missing):
    with pytest.raises(ValueError, match="missing"):
        hm.beta_binomial(successes=[1, 2], trials=[5, 6], missing=missing)
    with pytest.raises(ValueError, match="missing"):
        hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)", missing=missing)
