"""Files as agencies, instruments and other programs write them."""

import datetime
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hiermodels as hm

FRAME = pd.DataFrame({"site": ["Avon", "Brue", "Cary"], "y": [4, 9, 30], "n": [70, 190, 410]})
TEXT = FRAME.to_csv(index=False)
ROWS = FRAME.to_numpy().tolist()


def rates(data, **options):
    data = io.StringIO(data) if isinstance(data, str) else data
    return hm.beta_binomial(data, **{"successes": "y", "trials": "n", "group": "site"} | options)


def rows_of(model):
    return model.data.to_numpy().tolist()


def times_of(times, **options):
    data = {"g": np.repeat([1, 2], len(times)), "t": [*times] * 2, "y": np.arange(2 * len(times)) ** 2}
    return hm.linear_growth(data, value="y", time="t", group="g", **options).dataset.values["time"][: len(times)]


def save(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, change(content) if "worksheets/" in name else content)


def test_suppressed_counts_are_dropped_on_request_and_counted():
    text = TEXT + "Dart,<10,55\nExe,*,20\nFal,*,Not reported\n"
    with pytest.raises(hm.DataError, match="(?s)found '<10'.*missing='drop'"):
        rates(text)
    model = rates(text, missing="drop")
    assert rows_of(model) == ROWS
    assert re.search(
        r"3 of 6 rows.*'\*' \(2\), '<10' \(1\), 'Not reported' \(1\).*not missing at random", model.notes[0]
    )


@pytest.mark.parametrize("slip", ["1O", "12%", "about 40"])
def test_a_slip_is_not_taken_for_a_suppressed_count(slip):
    with pytest.raises(hm.DataError, match=slip):
        rates(TEXT + f"Dart,{slip},55\n", missing="drop")


@pytest.mark.parametrize(
    "footer",
    ["Source: returns\n", "Source: returns, 2024, table 3, revised\n", "---\nQuery date: May\n---\n", "\nDraft\n"],
)
def test_a_footer_straight_under_the_table_is_left_out(footer):
    model = rates(TEXT + "Total,43,670\n" + footer)
    assert rows_of(model) == ROWS
    assert all(note.startswith("Left out") for note in model.notes)


def test_a_last_row_with_a_remark_is_not_a_footer():
    assert rows_of(rates("remark,site,y,n\n,Avon,4,70\n,Brue,9,190\nNote: revised,Cary,30,410\n")) == ROWS


def test_a_time_in_words_is_not_dropped_as_suppressed():
    with pytest.raises(hm.DataError, match="found 'baseline'"):
        times_of(["baseline", "4", "8"], missing="drop")


def test_a_last_group_with_no_numbers_is_not_a_footer():
    with pytest.raises(hm.DataError, match="St Mary"):
        rates(TEXT + "St Mary\n")


def test_counts_that_may_be_thousands_are_refused():
    text = "site,y,n\nA,1,3.000\nB,0,1.000\nC,2,640\n"
    with pytest.raises(hm.DataError, match="could be.*decimal="):
        rates(text)
    assert rates(text, decimal=",").data["n"].tolist() == [3000, 1000, 640]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([202111, 202112, 202201], "year-month"),
        (["2009-10", "2010-11", "2011-12"], "fiscal year"),
        (["2011-12", "2012-13", "2013-14"], "fiscal year"),
        (["6/30/67", "6/30/68", "6/30/69"], "century"),
    ],
)
def test_times_that_can_be_read_two_ways_are_refused(times, message):
    with pytest.raises(hm.DataError, match=message):
        times_of(times)


def test_months_and_short_years_get_their_true_spacing():
    assert np.diff(times_of([202111, 202112, 202201], date_order="year-month")).tolist() == [30, 31]
    assert np.diff(times_of(["2010-11", "2010-12", "2011-01"])).tolist() == [30, 31]
    assert np.diff(times_of(["12/30/99", "12/31/99", "1/13/00"])).tolist() == [1, 13]


def test_durations_count_in_days(tmp_path):
    assert times_of(["0:00:00", "06:00:00", "36:00:00"]).tolist() == [0, 0.25, 1.5]
    times = [datetime.time(6), datetime.timedelta(hours=12), datetime.timedelta(hours=36)]
    path = save(
        tmp_path / "a.xlsx", [("t", "g", "y"), *((t, g, g * i * i) for g in (1, 2) for i, t in enumerate(times))]
    )
    assert hm.linear_growth(path, value="y", time="t", group="g").data["t"].tolist() == [0.25, 0.5, 1.5] * 2


@pytest.mark.parametrize("name", ["baseline", "enrolment"])
def test_a_baseline_column_needs_its_time(name):
    wide = pd.DataFrame({"id": [*"ab"], name: [80, 91], "week 2": [78, 90], "week 6": [77, 85]})
    with pytest.raises(hm.DataError, match=f"wide={{'{name}': 0"):
        hm.linear_growth(wide, group="id", wide=True)
    data = hm.linear_growth(wide, group="id", wide={name: 0, "week 2": 2, "week 6": None}).data
    assert data[["time", "value"]][:3].to_numpy().tolist() == [[0, 80], [2, 78], [6, 77]]


@pytest.mark.parametrize("title", ["", "Plate,7\nTime,9:40 AM\n\n"])
def test_groups_in_columns(title):
    text = title + "Time,B1,B2\n0,0.2,0.3\n5,0.4,0.7\n10,0.7,0.9\n"
    with pytest.raises(hm.DataError, match="time='Time'"):
        hm.linear_growth(io.StringIO(text), group="Time", wide=True)
    data = hm.linear_growth(io.StringIO(text), time="Time", wide=True).data
    assert data.query("group == 'B2'")[["Time", "value"]].to_numpy().tolist() == [[0, 0.3], [5, 0.7], [10, 0.9]]


@pytest.mark.parametrize("group", [None, "", "Unnamed: 0"])
def test_a_blank_corner_heads_the_labels(group):
    data = hm.linear_growth(
        io.StringIO("\t0\t5\t9\nB1\t0.2\t0.4\t0.5\nB2\t0.3\t0.7\t0.8\n"), group=group, wide=True
    ).data
    assert data.to_numpy()[[0, -1]].tolist() == [["B1", 0.2, 0], ["B2", 0.8, 9]]


def test_a_label_does_not_make_its_row_the_header():
    with pytest.raises(hm.DataError, match="no column 'B1'.*'', '0', '5'"):
        hm.linear_growth(io.StringIO(",0,5\nB1,0.2,0.4\nB2,0.3,0.7\nB3,0.1,0.6\n"), group="B1", wide=True)


def test_a_quoted_cell_may_hold_separators_and_line_breaks():
    text = 'site,y,n\n"Avon,North,Old\nand New,1",4,70\nBrue,9,190\n'
    assert rates(text).data["site"].tolist() == ["Avon,North,Old\nand New,1", "Brue"]
    with pytest.raises(hm.DataError, match="line 5 .site 'Cary'"):
        rates(text + "Cary,x1,9\n")
    with pytest.raises(hm.DataError, match="line 5 has more cells"):
        rates(text + "Cary,1,9,000\n")


def test_ditto_marks_do_not_swallow_a_row():
    with pytest.raises(hm.DataError, match="line 3 has a quotation mark"):
        rates('site,y,n,remark\nAvon,4,70,new\nBrue,9,190,"\nCary,30,410,"\n')


@pytest.mark.parametrize(("sep", "written"), [(":", ":"), ("tab", "\t"), (" ", "   ")])
def test_a_separator_can_be_named(sep, written):
    assert rows_of(rates(TEXT.replace(",", written), sep=sep)) == ROWS


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files(tmp_path, suffix):
    path = tmp_path / f"a.csv.{suffix}"
    FRAME.to_csv(path, index=False)
    assert rows_of(rates(path)) == ROWS
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(hm.DataError, match="Cannot read"):
        rates(path)


def test_parquet_from_an_open_file_or_a_folder(tmp_path):
    assert rows_of(rates(io.BytesIO(FRAME.to_parquet()))) == ROWS
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["site"])
    assert rows_of(rates(tmp_path / "parts")) == ROWS


def test_a_row_of_spreadsheet_errors_is_missing(tmp_path):
    path = save(tmp_path / "a.xlsx", [FRAME.columns, *ROWS, ["#REF!"] * 3])
    with pytest.raises(hm.DataError, match="row 5"):
        rates(path)
    assert "Dropped 1 of 4" in rates(path, missing="drop").notes[0]


@pytest.mark.parametrize("stored", [b"", b"0", b"6"])
def test_a_formula_needs_a_result(tmp_path, stored):
    path = save(tmp_path / "a.xlsx", [FRAME.columns, *ROWS, ("Dart", "=2*3", 50)])
    rewrite(path, lambda xml: re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>" + stored + b"</v>", xml))
    if stored == b"6":
        assert rows_of(rates(path))[-1] == ["Dart", 6, 50]
    else:
        with pytest.raises(hm.DataError, match="B5 was never calculated"):
            rates(path, missing="drop")


@pytest.mark.parametrize("label", ["Avon", 12])
def test_merged_labels_fill_down_and_merged_counts_do_not(tmp_path, label):
    rows = [("Title",), FRAME.columns, (label, 1, 20), (None, 2, 30), (13, 3, 40)]
    assert rates(save(tmp_path / "a.xlsx", rows, ["A3:A4"])).data["site"].astype(str).tolist()[:2] == [str(label)] * 2
    with pytest.raises(hm.DataError, match="'n', row 4"):
        rates(save(tmp_path / "b.xlsx", rows, ["A3:A4", "C3:C4"]))


def test_a_damaged_workbook_is_a_data_error(tmp_path):
    path = save(tmp_path / "a.xlsx", [FRAME.columns, *ROWS])
    whole = path.read_bytes()
    start = whole.index(b"xl/worksheets/sheet1.xml") + 40
    for damaged in (whole[:start] + b"\xff" * 30 + whole[start + 30 :], whole[: len(whole) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(hm.DataError, match="not a readable workbook"):
            rates(path)


@pytest.mark.parametrize("kind", [list, pa.array, pl.Series, lambda x: pa.chunked_array([x])])
def test_long_identifiers_beside_a_null_stay_apart(kind):
    model = hm.gamma_poisson(events=[1, 2, 3], group=kind([2**55, None, 2**55 + 1]), missing="drop")
    assert model.data["group"].tolist() == [2**55, 2**55 + 1]


@pytest.mark.parametrize(("labels", "message"), [([1, "1", 2], "1, '1'"), ([2.0**60, 1, 2], "as a float")])
def test_labels_that_would_be_merged_are_named(labels, message):
    with pytest.raises(hm.DataError, match=message):
        hm.gamma_poisson(events=[1, 2, 4], group=labels)


@pytest.mark.parametrize(("other", "alike"), [("Ada.", True), ("Ａｄａ", True), ("Ida", False)])
def test_labels_that_nearly_match_get_a_note(other, alike):
    notes = hm.gamma_poisson(events=[1, 2, 4, 4], group=["Ada", other, "1.1", "11"]).notes
    assert any("differ only" in note for note in notes) == alike


def test_outcomes_as_letters_and_as_failures():
    assert hm.beta_binomial(successes=["Y", "n", "N"]).data["successes"].tolist() == [1, 0, 0]
    frame = FRAME.assign(lived=FRAME["n"] - FRAME["y"])
    assert rows_of(rates(frame, trials=None, failures="lived")) == ROWS
    with pytest.raises(hm.DataError, match="counts subjects"):
        rates(FRAME.assign(n=[70, 190.5, 410]))


RATIOS = pd.DataFrame({"rr": [0.62, 1.4, 0.85], "lower": [0.35, 0.7, 0.66], "upper": [1.1, 2.8, 1.09]})


@pytest.mark.parametrize("named", [{}, {"estimate": "rr"}])
def test_ratios_are_not_taken_as_differences(named):
    with pytest.raises(hm.DataError, match="lopsided.*log=True"):
        hm.effect_sizes.from_confidence_interval(RATIOS, **named)
    found = hm.effect_sizes.from_confidence_interval(RATIOS, log=True, **named)
    np.testing.assert_allclose(found["estimate"], np.log(RATIOS["rr"]), atol=0.005)


def test_rounded_differences_pass_and_an_estimate_off_centre_is_named():
    table = pd.DataFrame({"estimate": [0.3, 0.5, 2.1], "lower": [0.2, 0.3, 1.0], "upper": [0.5, 0.8, 3.2]})
    assert hm.effect_sizes.from_confidence_interval(table)["estimate"].tolist() == [0.3, 0.5, 2.1]
    with pytest.warns(UserWarning, match="'row 2', the estimate is far"):
        hm.effect_sizes.from_confidence_interval(table.assign(estimate=[0.3, 0.5, 2.9]))
