"""Files as people save them give the clean file's result, or an error that names the cause."""

import csv
import datetime
import io
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hiermodels as hm
from hiermodels import limits

ROWS = [("St Mary", 12, 470), ("Zürich", 180, 14800), ("Kings", 46, 810), ("Leeds", 1108, 21100), ("York", 0, 196)]
HEADER = ("hospital", "deaths", "operations")
TOTAL = ("Total", 1346, 37376)
COLUMNS = {"successes": "deaths", "trials": "operations", "group": "hospital"}


def lines(rows=(HEADER, *ROWS), separator=",", end="\n", number=str):
    return "".join(separator.join(c if isinstance(c, str) else number(c) for c in row) + end for row in rows)


def rows_of(model):
    return list(model.data.itertuples(index=False, name=None))


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def wards(write):
    return lambda text, **options: hm.beta_binomial(write(text), **COLUMNS | options)


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return workbook


SAME = {
    "clean": lines(),
    "semicolons": lines(separator=";"),
    "tabs": lines(separator="\t"),
    "pipes": lines(separator="|"),
    "byte-order mark": "\ufeff" + lines(),
    "windows line ends": lines(end="\r\n"),
    "old mac line ends": lines(end="\r"),
    "no final line end": lines().strip(),
    "header case and spaces": lines([(" Hospital ", "DEATHS", "Operations "), *ROWS]),
    "empty rows": "\n" + lines([HEADER, ROWS[0], (), ("", "", ""), ("  ",), *ROWS[1:], (), ()]),
    "title rows": 'Deaths, by hospital, 2024\n"Exported by the 5" team\n\n' + lines(),
    "separator hint": "sep=;\n" + lines(separator=";"),
    "closing separator on every line": lines(end=",\n"),
    "closing separator below the header": lines([HEADER]) + lines(ROWS, end=",\n"),
    "short rows": lines([(*HEADER, "remark"), (*ROWS[0], "late"), *ROWS[1:3], (*ROWS[3], "x"), ROWS[4]]),
    "spaces before quotes": lines(separator=", ", number='"{:,}"'.format),
    "thousands commas": lines(number='"{:,}"'.format),
    "thousands commas in TSV": lines(separator="\t", number="{:,}".format),
    "thousands points": lines(separator=";", number=lambda x: f"{x:,}".replace(",", ".")),
    "thousands spaces": lines(separator=";", number=lambda x: f"{x:,}".replace(",", "\u202f")),
    "decimal commas": lines(separator=";", number="{},0".format),
    "exponents": lines(number="{:.5e}".format),
    "wrapped header": lines([("hospital", '"deaths\n"', "operations"), *ROWS]),
    "repeated header": lines([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "decomposed accent": lines().replace("ü", "u\u0308"),
    "no-break space": lines().replace("St Mary", "St\u00a0Mary"),
    "prose in a quoted cell": lines([(*HEADER, "remark"), (*ROWS[0], '"one, two,\nthree, four, five"'), *ROWS[1:]]),
}
NOTED = {
    "closing total": lines([HEADER, *ROWS, TOTAL]),
    "unlabelled total": lines([HEADER, *ROWS, ("", *TOTAL[1:])]),
    "opening total": lines([HEADER, ("All hospitals", *TOTAL[1:]), *ROWS]),
    "total above a footnote": lines([HEADER, *ROWS, TOTAL, (), ("Source: annual returns",)]),
    "subtotals": lines(
        [HEADER, *ROWS[:2], ("South total", 192, 15270), *ROWS[2:], ("North total", 1154, 22106), TOTAL]
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_clean_rows(wards, form):
    assert rows_of(wards(SAME[form])) == ROWS


@pytest.mark.parametrize("form", NOTED)
def test_totals_are_left_out_and_the_model_says_so(wards, form):
    model = wards(NOTED[form])
    assert rows_of(model) == ROWS
    assert "Left out" in model.notes[0]


def test_integer_labels_stay_integers_above_a_total(wards):
    assert rows_of(wards(lines([HEADER, (1, 2, 9), (2, 3, 8), ("Total", 5, 17)]))) == [(1, 2, 9), (2, 3, 8)]


def test_a_total_is_found_without_a_group_column(wards):
    assert wards(NOTED["closing total"], group=None).data["deaths"].tolist() == [row[1] for row in ROWS]


@pytest.mark.parametrize("row", [("Total cases", 1300, 37376), ("All units", 1350, 37400), ("Average", 269, 7475)])
def test_a_closing_summary_that_is_no_sum_is_refused_even_above_dropped_rows(wards, row):
    with pytest.raises(hm.DataError, match=f"line 7 ..{row[0]}.. .*totals='drop'"):
        wards(lines([HEADER, *ROWS, row, ("provisional",)]), missing="drop")


@pytest.mark.parametrize("row", [("All Saints", 3, 90), ("Total hip replacement", 3, 90)])
def test_a_row_that_only_might_be_a_total_is_kept_with_a_note(wards, row):
    model = wards(lines([HEADER, *ROWS, row]))
    assert rows_of(model) == [*ROWS, row]
    assert "Kept line 7" in model.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (lines([HEADER]), "no rows"),
        (lines([HEADER, ("Total", 1350, 37400), *ROWS]), "line 2 ..Total.. looks like a summary"),
        (lines(number="{:,}".format), "line 3 has more cells than the header"),
        (lines().replace("Kings", '"Kings'), "line 4 has a quotation mark"),
        (lines().replace("Kings", '"Kings').replace("York", '"York"'), "line 4 has a quotation mark"),
        (lines().replace("46", "4\x006"), "zero byte in line 4"),
        ("title\n\n" + lines().replace("46", "about 46"), r"'deaths', line 6 \(hospital 'Kings'\): found 'about 46'"),
        (lines().replace("46", "no"), "found 'no'"),
        (lines().replace("deaths", "death"), "no column 'deaths'. Did you mean 'death'"),
        (lines([(*HEADER, "deaths"), *ROWS]), "2 columns called 'deaths'"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(wards, text, message):
    with pytest.raises(hm.DataError, match=message):
        wards(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(write, encoding):
    path = write(lines(), encoding=encoding)
    with pytest.raises(hm.DataError, match="not UTF-8.*--encoding"):
        hm.beta_binomial(path, **COLUMNS)
    assert rows_of(hm.beta_binomial(path, **COLUMNS, encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("separator", "cells", "decimal", "expected"),
    [
        (",", ["1.234", "2.5", "3"], None, [1.234, 2.5, 3]),
        (",", ["1.234", "2.345", "3"], None, [1.234, 2.345, 3]),
        (";", ["1,234", "2,5", "3"], None, [1.234, 2.5, 3]),
        (";", ["1.234", "1.002,5", "3"], None, [1234, 1002.5, 3]),
        (",", ['"1,234"', '"12,500"', "980"], ".", [1234, 12500, 980]),
        (",", ['"1,234"', '"12,500"', "980"], None, None),
        (",", ["1.250", "12.500", "980"], None, None),
        (";", ["1.250", "2.095", "3"], None, None),
        (",", ['"1,234"', '"1,23,456"', "9.5"], None, [1234, 123456, 9.5]),
        (";", ["1,234", "2,345", "3"], ",", [1.234, 2.345, 3]),
        (";", ["1,234", "2,345", "3"], ".", [1234, 2345, 3]),
        (";", ["1,234", "2,345", "3"], None, None),
        (";", ["1.234", "2.345", "3"], None, None),
        (",", ['"1,234"', '"2,345"', '"3,456"'], None, None),
        ("\t", ["1.234", "2,345", "3"], None, None),
    ],
)
def test_a_decimal_mark_is_proved_by_the_file_or_asked_for(write, separator, cells, decimal, expected):
    path = write(lines([("y", "t"), *((1, cell) for cell in cells)], separator))
    if expected is None:
        with pytest.raises(hm.DataError, match="line 2.*could be.*--decimal"):
            hm.gamma_poisson(path, events="y", exposure="t")
    else:
        assert hm.gamma_poisson(path, events="y", exposure="t", decimal=decimal).data["t"].tolist() == expected


def test_one_column_settles_the_decimal_mark_for_another(write):
    model = hm.normal_normal(write("y;se\n1,234;0,5\n2,345;0,25\n3,000;1\n"), estimate="y", se="se")
    assert model.data["y"].tolist() == [1.234, 2.345, 3]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["NA", "007", "7", "=1+1", "null", "1e3"], None),
        (["1.1", "1.10", "1.0"], None),
        (["3", "-1", "20"], [3, -1, 20]),
        (["3.0", "1.0", "20.0"], [3, 1, 20]),
    ],
)
def test_labels_are_the_text_in_the_file_unless_all_are_integers(wards, cells, labels):
    model = wards(lines([HEADER, *((cell, 1, 9) for cell in cells)]), na_values=[])
    assert model.data["hospital"].tolist() == (labels or cells)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    names=st.lists(st.text("a1 ,;\t|\"'=é", max_size=6).map("x{}y".format), min_size=1, max_size=4, unique=True),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_whatever_a_csv_writer_writes_is_read_back(names, separator, quoting):
    rows, stream = [(name, i, 1000 + i) for i, name in enumerate(names)], io.StringIO()
    csv.writer(stream, delimiter=separator, quoting=quoting).writerows([HEADER, *rows])
    assert rows_of(hm.beta_binomial(io.StringIO(stream.getvalue()), **COLUMNS)) == rows


def test_labels_that_differ_only_in_case_are_pointed_out(wards):
    assert "'Leeds', 'leeds' differ only in case" in wards(lines([HEADER, *ROWS, ("leeds", 1, 9)])).notes[0]


def test_a_label_in_a_new_file_finds_its_group_however_it_is_spelled(write):
    model = hm.beta_binomial(
        {"y": [1, 4, 6], "n": [9, 9, 9], "g": ["1.0", "1.5", "a\u00a0b"]}, successes="y", trials="n", group="g"
    )
    for label in ("1.0", "a\u00a0b"):
        assert model.replace(pooling="none").exact().predict(write(f"g,n\n{label},5\n"))["seen"].all()


def test_a_single_column_of_yes_and_no(write):
    assert hm.beta_binomial(write("died\nYes\nno\nYES\n"), successes="died").data["died"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("stream", [io.StringIO(lines()), io.BytesIO(lines().encode())])
def test_an_open_file_is_read_as_text(stream):
    assert rows_of(hm.beta_binomial(stream, **COLUMNS)) == ROWS


def test_a_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines().encode())))
    assert rows_of(hm.beta_binomial("-", **COLUMNS)) == ROWS


def test_a_workbook_s_table_is_found_on_any_visible_sheet_and_anywhere_on_it(workbook):
    table = [(), (None, "Deaths in 2024"), (), *((None, *row) for row in (HEADER, *ROWS, TOTAL))]
    path = workbook(about=[("Read me",)], blank=[], hidden=[HEADER, ("Old", 1, 2)], data=table)
    assert rows_of(hm.beta_binomial(path, **COLUMNS)) == ROWS


def test_an_error_in_a_workbook_gives_the_sheet_s_own_row_number(workbook):
    with pytest.raises(hm.DataError, match=r"row 5 \(hospital 'B'\)"):
        hm.beta_binomial(workbook(data=[(), (), HEADER, ("A", 1, 2), ("B", 3, 2)]), **COLUMNS)


def test_two_sheets_that_fit_need_a_choice(workbook):
    path = workbook(first=[HEADER, *ROWS[:3]], second=[HEADER, *ROWS])
    with pytest.raises(hm.DataError, match="'first', 'second'.*--sheet"):
        hm.beta_binomial(path, **COLUMNS)
    with pytest.raises(hm.DataError, match="Did you mean 'second'"):
        hm.beta_binomial(path, **COLUMNS, sheet="secnod")
    for sheet in ("second", 1):
        assert rows_of(hm.beta_binomial(path, **COLUMNS, sheet=sheet)) == ROWS


def test_a_workbook_s_labels_keep_their_look(workbook):
    cells = ["007", 7, "NA", datetime.date(2024, 3, 1), 1.5]
    model = hm.beta_binomial(workbook(data=[HEADER, *((cell, "1", 9) for cell in cells)]), **COLUMNS, na_values=[])
    assert model.data["hospital"].tolist() == ["007", "7", "NA", "2024-03-01", "1.5"]


def test_a_wide_workbook_may_have_dates_for_headers(workbook):
    days = [datetime.date(2024, 3, day) for day in (1, 8, 15)]
    path = workbook(data=[("Weights",), ("rat", *days), (1, 10, 12, 15), (2, 11, 14, 15)])
    data = hm.linear_growth(path, group="rat", wide=True).data
    assert data["time"].dt.date.tolist() == days * 2
    assert data["value"].tolist() == [10, 12, 15, 11, 14, 15]


def test_an_opendocument_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in (HEADER, *ROWS))
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    assert rows_of(hm.beta_binomial(tmp_path / "data.ods", **COLUMNS)) == ROWS


def test_a_stray_cell_that_would_exhaust_memory_is_refused(workbook):
    path = workbook(data=[HEADER, *ROWS])
    book = openpyxl.load_workbook(path)
    book.active["XFD1000000"] = 1
    book.save(path)
    with pytest.raises(hm.DataError, match="spans 16,384,000,000 cells"):
        hm.beta_binomial(path, **COLUMNS)


@pytest.mark.parametrize("index", [None, "hospital"])
def test_parquet(tmp_path, index):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    (frame.set_index(index) if index else frame).to_parquet(tmp_path / "data.parquet")
    assert rows_of(hm.beta_binomial(tmp_path / "data.parquet", **COLUMNS)) == ROWS


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "readable workbook"), ("a.parquet", "readable Parquet")])
def test_a_file_that_is_not_what_its_name_says(write, name, message):
    with pytest.raises(hm.DataError, match=message):
        hm.beta_binomial(write(lines(), name), **COLUMNS)


@pytest.mark.parametrize("name", ["absent.csv", ""])
def test_a_path_that_cannot_be_read(tmp_path, name):
    with pytest.raises(hm.DataError, match="Cannot read"):
        hm.beta_binomial(tmp_path / name, **COLUMNS)


@pytest.mark.parametrize("limit", ["ROWS", "FILE_BYTES", "CELLS"])
def test_a_file_past_a_limit_is_refused(wards, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(hm.DataError, match="past the limit"):
        wards(lines())
