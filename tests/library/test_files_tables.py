"""Users' tables: every way of saving one gives the same values, or a message with the cause."""

import csv
import datetime
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibthesis._files import write_atomically
from calibthesis.files import Options
from calibthesis.files.tables import encode_table, read_table
from calibthesis.files.tables._limits import LIMITS, WORKBOOK_LIMITS
from calibthesis.files.tables._numbers import read_numbers
from calibthesis.files.tables._totals import total_rows

CLEAN = "y,city,day\n1234.5,Zürich,2024-01-02\n-0.25,São Paulo,2024-03-25\n7,Köln,2024-12-01\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands with commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands with points": SEMICOLONS.replace("1234", "1.234"),
    "thousands with narrow spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "unmarked UTF-16": CLEAN.encode("utf-16-be"),
    "Windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "untidy header": CLEAN.replace("y,city,day", " Y , CITY,Day "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "spaces": "# y and more, by city and by day\n"
    + CLEAN.replace(",", "  ").replace("São Paulo", '"São Paulo"'),
    "space after commas": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "padded note": CLEAN + ",,\nSource: ours,,\n",
    "title": "Sales; y, by city\n\n" + CLEAN,
    "padded title": "Sales;;\n;;\n" + SEMICOLONS,
    "total and note": CLEAN + "1241.25,Total,\n\nSource: ours\n",
    "day first": CLEAN.replace("2024-01-02", "02/01/2024")
    .replace("2024-03-25", "25/03/2024")
    .replace("2024-12-01", "01/12/2024"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ["y"], Options.of(**options))

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    del book["Sheet"]
    book.save(file := io.BytesIO())
    return file.getvalue()


def values(table):
    return {name.lower(): table.values(name, table.kind(name)).tolist() for name in table.cells}


def binary_forms():
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
    rows = [list(frame), *frame.to_numpy().tolist()]
    return {
        "xlsx": workbook(about=[["Read me"]], data=[["Sales"], [], *rows]),
        "xlsx of text": workbook(data=[line.split(";") for line in SEMICOLONS.splitlines()]),
        "Parquet": frame.astype({"city": "category"}).to_parquet(),
        "Parquet with deltas": frame.to_parquet(
            use_dictionary=False, column_encoding={"city": "DELTA_BYTE_ARRAY"}
        ),
    }


@pytest.mark.parametrize("form", [*SAVED, "xlsx", "xlsx of text", "Parquet", "Parquet with deltas"])
def test_every_form_gives_the_same_values(read, form):
    assert values(read(SAVED.get(form) or binary_forms()[form])) == {
        "y": [1234.5, -0.25, 7],
        "city": ["Zürich", "São Paulo", "Köln"],
        "day": [datetime.datetime(2024, *day) for day in ((1, 2), (3, 25), (12, 1))],
    }


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_grouped_numbers_keep_their_value(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert read_numbers(pa.array([text]), marks[1]) == [cents / 100]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\ny,x\n1,2\n\n2,soon\n3,4\n", "column 'x', row 6 has 'soon', which is not a num"),
        ("y;x\n1;2\n2;1,234\n", "column 'x', row 3 has '1,234', .* pass --decimal"),
        ("y;x\n1;1,5\n2;2.5\n3;3,5\n", "column 'x', row 3 has '2.5', written unlike '1,5' in"),
        ("y,x\n1,01/02/2024\n", "column 'x', row 2 .* pass --dates"),
        ("y,x\n1,2024-02-30\n1,2024-02-03\n", "column 'x', row 2 .* not a date"),
        ("y,x\n1,2\n2,inf\n", "column 'x', row 3 has 'inf', which is too large"),
        ("y,x\n1,2\n1,5,3\n", "row 3 has 3 cells, but the header has 2; are decimal commas"),
        ('y,x\n1,2\n2,"open\n3,4\n', "row 3 has an unmatched quotation mark"),
        ("y\tx\n1\t1.200\n2\t980\n", "column 'x', row 2 has '1.200', .* pass --decimal"),
        ("y,x\n1,12%\n2,0\n3,13\n", "column 'x', row 4 has '13', with no per cent sign"),
        ("y,x\n1,2\nNote\n3,4\n", "row 3 has one cell, but the header has 2"),
        ("y,x,x\n1,2,3\n", "'x' twice"),
        ("y,x\n", "no rows below a header"),
        ("", "it is empty"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
        (b"PAR1\x15 cut short", "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0", "old or password-protected"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        values(read(content))


def test_a_failed_formula_is_not_a_gap(read):
    with pytest.raises(ValueError, match="column 'y', row 3 has '#DIV/0!'"):
        values(read(workbook(data=[["y", "x"], [1, 1], ["#DIV/0!", 2], [3, 3]])))


def test_options_and_other_columns_settle_what_is_unclear(read):
    assert values(read('y\n"1,234"\n', decimal="comma"))["y"] == [1.234]
    assert values(read("y;x\n1,234;0.5\n"))["y"] == [1234]
    assert values(read("y;x\n1,234;0,5\n"))["y"] == [1.234]
    assert values(read("y,x\n1,01/02/2024\n", dates="month-first"))["x"][0].month == 1
    assert values(read("y,x\n1,1\n2,2\n3,4+\n", text=["X"]))["x"] == ["1", "2", "4+"]
    assert values(read("y,x\n1,Москва\n".encode("cp1251"), encoding="cp1251"))["x"] == ["Москва"]
    sheets = workbook(old=[["y", "x"], [1, 0]], new=[["y", "x"], [2, 0]])
    assert values(read(sheets, sheet="New"))["y"] == [2]
    with pytest.raises(ValueError, match="'old', 'new' could each be meant"):
        read(sheets)


@pytest.mark.parametrize("form", ["clean", "xlsx", "Parquet"])
@pytest.mark.parametrize("unit", ["rows", "columns", "cells"])
def test_every_reader_keeps_to_the_limits(read, monkeypatch, form, unit):
    for limits in (LIMITS, WORKBOOK_LIMITS):
        monkeypatch.setitem(limits, unit, 2)
    with pytest.raises(ValueError, match=f"{unit}, and the limit is 2"):
        read(SAVED.get(form) or binary_forms()[form])


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(LIMITS["bytes"] + 1)
    with pytest.raises(ValueError, match="over 1,000,000,000 bytes"):
        read_table(tmp_path / "huge.csv", ["y"], Options())


def test_a_small_file_that_would_expand_past_the_limits_is_refused(read, monkeypatch):
    far = openpyxl.Workbook()
    far.active["A1"], far.active["ZZ1000000"] = "y", 1
    far.save(file := io.BytesIO())
    with pytest.raises(ValueError, match="spans 702,000,000 cells"):
        read(file.getvalue())

    for limits in (LIMITS, WORKBOOK_LIMITS):
        monkeypatch.setitem(limits, "bytes", 100_000)
    padded = io.BytesIO(workbook(data=[["y"], [1]]))
    with zipfile.ZipFile(padded, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 200_000)
    repeated = [["x" * 5_000]] * 100
    for content in (
        padded.getvalue(),
        workbook(data=[["y"], *repeated]),
        pd.DataFrame(repeated, columns=["y"]).to_parquet(),
    ):
        with pytest.raises(ValueError, match="expands to over 100,000 bytes"):
            read(content)


TEXTS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =2", "#N/A", 'a "b", c\td', "two\nlines", "Köln"]
TEXTS += ["_x0041_", "_x005F_x0041_"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_what_is_written_reads_back(read, suffix):
    y = np.linspace(-1, 1, len(TEXTS)) / 3
    table = read(encode_table({"y": pa.array(y), "=name": pa.array(TEXTS)}, Path(f"out{suffix}")))
    assert table.numbers("y") == pytest.approx(y, rel=1e-15)
    assert table.text("=name").to_pylist() == TEXTS


def test_a_spreadsheet_finds_no_formula_in_what_is_written():
    texts = [text for text in TEXTS if "_x" not in text]  # openpyxl does not undo that escape
    columns = {"=name": pa.array(texts), "y": pa.array(["-1.5e-05"] * len(texts))}
    sheet = openpyxl.load_workbook(io.BytesIO(encode_table(columns, Path("out.xlsx")))).active
    assert [(c.value, c.data_type) for c in sheet["A"]] == [(t, "s") for t in ["=name", *texts]]
    text = encode_table(columns, Path("out.csv")).decode("utf-8-sig")
    names, numbers = zip(*csv.reader(io.StringIO(text)), strict=True)
    assert not any(name.lstrip()[0] in "=+-@" for name in names)
    assert set(numbers[1:]) == {"-1.5e-05"}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_carried_cells_are_written_as_they_were_read(read, suffix):
    cells = {
        "y": ["0.25", "-3"],
        "well": ["12E3", "7E1"],
        "version": ["1.10", "1.1"],
        "cost": ["$5", "€5"],
        "zip": ["01234", "10115"],
        "id": ["12345678901234567890", "5"],
        "phone": ["+44123", "NA"],
    }
    table = read(pd.DataFrame(cells).to_csv(index=False))
    written = read(encode_table({n: table.for_writing(n) for n in cells}, Path(f"out{suffix}")))
    assert {name: written.text(name).to_pylist() for name in cells} == cells
    assert (written.cells["y"].type == pa.float64()) == (suffix != ".csv")


def test_decimal_commas_are_carried_as_points(read):
    table = read("y;n;name\n1.234,50;1.200;a.b,c\n2;980;d\n")
    assert {name: table.for_writing(name).to_pylist() for name in table.cells} == {
        "y": ["1234.50", "2"],
        "n": ["1200", "980"],
        "name": ["a.b,c", "d"],
    }


@given(st.text(st.characters(categories=["L", "S", "Nd"]), min_size=1, max_size=6))
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, label):
    path = tmp_path_factory.getbasetemp() / "unicode.csv"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        path.write_text(f"BMI,y\n{label},1\n", encoding)
        table = read_table(path, ["y"], Options())
        assert (table.text("BMI").to_pylist(), table.notes) == ([label], [])


@pytest.mark.parametrize("label", ["£5", "°C", "m²", "Málaga", "Århus", "Besançon", "it’s"])
def test_western_text_is_read_and_the_guess_reported(read, label):
    table = read(f"y;x\n1;{label}\n".encode("cp1252"))
    assert table.text("x").to_pylist() == [label]
    assert "read as cp1252; if letters look wrong, pass --encoding" in table.notes[0]


def test_a_garbled_name_points_to_the_encoding(read):
    with pytest.raises(ValueError, match=r"no column 'цена'.* pass --encoding"):
        read("y,цена\n1,2\n".encode("cp1251")).require("цена")


def test_a_long_cell_is_read(read):
    cell = "line\n" * 40_000
    assert read(f'y,x\n1,"{cell}"\n2,b\n').text("x").to_pylist() == [cell, "b"]


def test_codes_beside_a_word_are_labels(read):
    codes = [f"{number:02}" for number in range(1, 20)]
    assert read("y,x\n" + "".join(f"1,{c}\n" for c in codes)).kind("x") == "numbers"
    assert read("y,x\n" + "".join(f"1,{c}\n" for c in [*codes, "ALL"])).kind("x") == "text"


@pytest.mark.parametrize("time", ["2024-06-01T23:30:00-05:00", "2024-06-01 23:30-0500"])
def test_times_keep_their_local_hour(read, time):
    table = read(f"y,at\n1,{time}\n2,2024-06-02\n")
    assert table.dates("at").tolist() == [
        pd.Timestamp("2024-06-01 23:30"),
        pd.Timestamp("2024-06-02"),
    ]
    assert table.dates("at", utc=True)[0] == np.datetime64("2024-06-02T04:30")


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("label", ["Total", "合計", ""])
@pytest.mark.parametrize("summaries", [["sum"], ["mean"], ["sum", "mean"], ["mean", "sum"]])
def test_totals_are_known_by_their_arithmetic(read, rng, first, label, summaries):
    body = pd.DataFrame({"x": rng.integers(50, 200, 41), "y": rng.normal(300, 90, 41).round(1)})
    extra = body.agg(summaries).round(2).assign(city=label)
    parts = [body.assign(city="A"), extra]
    table = read(pd.concat(parts[::-1] if first else parts).to_csv(index=False))
    assert table.numbers("y").tolist() == body.y.tolist()
    assert len(table.notes) == len(summaries)


def test_a_total_needs_no_label_and_a_label_makes_no_total(read):
    assert len(read("y,x\n3,10\n4,20\n5,40\n12,70\n")) == 3
    assert len(read("y,op\n3,min\n4,max\n5,mean\n6,sum\n")) == 4
    assert len(read("id,y,q0.1,q0.9\na,1,0,4\nb,2,0,4\nc,3,0,4\nd,6,0,4\n")) == 4


@pytest.mark.parametrize("rate", [0.1, 1, 30])
def test_rows_of_counts_are_not_taken_for_totals(rng, rate):
    for numbers in rng.poisson(rate, (300, 20, 3)).astype(float):
        assert not len(total_rows(numbers, width=4))


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "out.csv").touch()
    for mode in (0o600, 0o664):
        path.chmod(mode)
        write_atomically(path, "new")
        assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "new")


def test_the_types_of_parquet_are_understood(read):
    frame = pd.DataFrame(
        {
            "y": pd.array([1, None], "Int64"),
            "wait": pd.to_timedelta(["1min", None]),
            "at": pd.to_datetime(["2024-01-01 12:00+02:00", None]),
            "open": [True, False],
        }
    )
    found = values(read(frame.to_parquet()))
    np.testing.assert_equal([found["y"], found["wait"]], [[1, np.nan], [60, np.nan]])
    assert found["at"] == [datetime.datetime(2024, 1, 1, 12), None]
    assert found["open"] == ["true", "false"]
