"""Reading attached tables and text, and writing reports."""

import io
import subprocess
import sys
import time
from datetime import date, datetime

import pytest
from openpyxl import load_workbook

from tests.test_table import refusal, xlsx
from toolloop import tables

COLUMNS = ["品番", "name", "qty", "price", "due"]
ROWS = [["00123", "ねじ, 大", 1200, 2.5, "2027-01-31"], ["00124", "ナット", -4, 1234.5, None]]
CLEAN = '品番,name,qty,price,due\n00123,"ねじ, 大",1200,2.5,2027-01-31\n00124,ナット,-4,1234.5,\n'
GERMAN = "品番;name;qty;price;due\n00123;ねじ, 大;1 200;2,5;31.01.2027\n00124;ナット;4-;1.234,5;\n"


def read(content, sheet=""):
    return tables.read(content.encode() if isinstance(content, str) else content, sheet)


@pytest.mark.parametrize(
    "content",
    [
        *[CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp932")],
        *[GERMAN.replace(";", separator) for separator in ";\t|"],
        f"```\n{CLEAN}```\n",
        "sep=^\n" + GERMAN.replace(";", "^"),
        CLEAN.replace("\n", "\r\n,,,,\r\n\r\n"),
        CLEAN.replace("\n", ",\r"),
        CLEAN.replace("1200", '"1,200"').replace("-4", "▲４").replace("2027-01-31", "2027/1/31"),
        xlsx(Empty=[], Orders=[COLUMNS, [*ROWS[0][:4], date(2027, 1, 31)], [], ROWS[1]]),
    ],
    ids=lambda content: "",
)
def test_a_file_as_people_save_it_gives_the_clean_table(content):
    table = read(content)
    assert (table.columns, repr(table.rows), table.notes) == (COLUMNS, repr(ROWS), [])


@pytest.mark.parametrize("title", ["Orders\n", "Orders, March\nBy A, B\n\n", "Orders;;;;\n", "No.;7\nTo;A;Orders\n\n"])
def test_a_title_is_noted(title):
    table = read(title + GERMAN)
    assert (table.columns, table.rows) == (COLUMNS, ROWS)
    assert "Orders" in table.notes[0]


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["1.234", "2,5"], [1234, 2.5], ""),
        (["31 Jan 2027", "March 5, 2027"], ["2027-01-31", "2027-03-05"], ""),
        (["a\u00a0b"], ["a b"], ""),
        (["TRUE", "false"], [True, False], ""),
        (["01/02/2027", "01/13/2027"], ["2027-01-02", "2027-01-13"], ""),
        (["2027/1/2 9:30"], ["2027-01-02T09:30:00"], ""),
        *[([code, "7"], None, "") for code in ("007", "1234567890123456", "+819012345678", "1E5")],
        (["1.234", "7"], None, "'1.234' is ambiguous"),
        (["n/a", "7"], None, "'n/a' is not a number"),
        (["$5", "$7"], None, "'$5' is not a number"),
        (["4.9E+12", "7"], None, "rounded"),
        (["01/02/2027"], None, "ambiguous"),
    ],
)
def test_a_column_changes_type_only_as_a_whole(cells, values, note):
    table = read("id;value\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert repr([row[1] for row in table.rows]) == repr(values or cells)
    assert note in table.notes[0] if note else not table.notes


@pytest.mark.parametrize(
    ("content", "count", "note"),
    [
        ("sku,qty\na,1\nb,2\n合計,3\n", 3, "looks like a total"),
        ("sku,qty\na,1\nb,2\n,3\n", 3, "looks like a total"),
        ("sku,qty\na,1\nSubtotal,1\nb,2\n", 3, "subtotals, counting from 0: 1."),
        ("sku,qty\na,1\nPrinted by Sato,\n", 2, "footnote"),
        ("sku,qty\na,1\nsku,qty\nb,2\n", 2, "repeat the header"),
        ("sku,qty\na,1\n\nsite,size\nEast,2\n", 3, "Row 4 of the file may begin another table"),
        ("sku,qty,note\na,1,234\nb,2\n", 2, "fewer cells"),
        ("sku,due\na,46418\n", 1, "days since"),
        ("sku,qty\n,kg\na,1\n", 2, "may hold units"),
        (xlsx(Cover=[["Export"]], Data=[["a", "b"]]), 0, "The others: 'Data'"),
        ("a,1\nb,2\n", 1, "may be data"),
        ("sku,qty\nCrème,1\n".encode("cp1252"), 1, "Windows-1252"),
        (xlsx(S=[["sku", "qty"], ["a", "=1+1"]]), 1, "never calculated"),
    ],
    ids=lambda value: "",
)
def test_what_the_reader_must_know_is_noted(content, count, note):
    table = read(content)
    assert len(table.rows) == count and note in " ".join(table.notes)


def test_column_names_are_unique():
    assert read("a,a,,a_2,b\n1,2,3,4,5\n").columns == ["a", "a_3", "column_3", "a_2", "b"]


@pytest.mark.parametrize("content", ["sku,,qty\na,x,n/a\nb,y,2\n", "Item,Stock,\nsku,site,qty\na,x,1\nb,y,2\n"])
def test_a_gap_in_the_first_row_loses_no_data(content):
    table = read(content)
    assert (table.columns[0], [row[0] for row in table.rows]) == ("sku", ["a", "b"])


def test_one_column():
    assert read("sku\na;b\nc\nd\n").rows == [["a;b"], ["c"], ["d"]]


def test_sheets():
    east = [["n", "at", "ok"], [1.234, datetime(2027, 1, 2, 3, 4), True]]
    data = xlsx(Empty=[], East=east, West=[["n"], [2]])
    assert read(data) == tables.Table(east[0], [[1.234, "2027-01-02T03:04:00", True]], "East", ["East", "West"], [])
    assert (read(data, "west").sheet, read(data, "west").rows) == ("West", [[2]])
    assert "'East', 'West'" in refusal(lambda name: read(data, name), "North", "bad_file")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (xlsx(), "empty"),
        (xlsx(S=[["a"]])[:500], "corrupt"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("<html><table>", "HTML"),
        ("qty\n1,5\n2,5\n", "one number with a comma"),
        ("sku,qty\na,1,234\nb,2\n", "Row 2 has more cells"),
        ("sku,qty,note\na,1,234,\nb,2,\nc,3,\n", "Row 2 has more cells"),
        ("sku,qty\na,1\nqty,sku\n2,b\n", "Row 3 repeats the header"),
        (b"a\n" * (10 * 2**20 + 1), "20 MB"),
    ],
    ids=lambda value: "",
)
def test_bad_files(content, cause):
    assert cause in refusal(read, content, "bad_file")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [("注文書\r\n", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp932")]
    + [("élément Größe", "cp1252"), ("ﾎﾞﾙﾄ", "cp932"), ("", "utf-8")],
)
def test_text(content, encoding):
    assert tables.text(content.encode(encoding)) == content


@pytest.mark.parametrize("data", [b"%PDF-1.7\n", b"a\0b", xlsx(), bytes(range(1, 256))], ids=lambda value: "")
def test_binary_data_is_not_text(data):
    assert "binary" in refusal(tables.text, data, "bad_file")


REPORT = [{"=name": "=1+1", "数": -5}, {"数": "-2.5", "=name": "a\0\ud800b", "more": {"k": ["値"]}}, {"more": True}]


def test_csv():
    expected = '\ufeff\'=name,数,more\r\n\'=1+1,-5,\r\na  b,-2.5,"{""k"":[""値""]}"\r\n,,TRUE\r\n'
    assert tables.write_csv(REPORT) == expected.encode()


@pytest.mark.parametrize("formula", ["+A1", "-1+A1", "@SUM(A1)", " =A1", "\t=A1", "＝A1", "\0=A1"])
def test_no_csv_cell_is_a_formula(formula):
    assert tables.write_csv([{"a": formula}]).decode().splitlines()[1].startswith("'")


def test_xlsx():
    sheet = load_workbook(io.BytesIO(tables.write_xlsx([*REPORT, {"=name": "#N/A", "数": 10**17 + 1}]))).active
    assert list(sheet.values) == [
        ("=name", "数", "more"),
        ("=1+1", -5, None),
        ("a  b", "-2.5", '{"k":["値"]}'),
        (None, None, True),
        ("#N/A", "100000000000000001", None),
    ]
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n", "b"}
    assert "32,767" in refusal(tables.write_xlsx, [{"a": "x" * 40_000}], "bad_file")


@pytest.mark.parametrize("write", [tables.write_csv, tables.write_xlsx])
def test_what_is_written_reads_back(write):
    rows = [*ROWS, ["00125", "_x0041_\nb", 0, 0.5, None]]
    assert read(write([dict(zip(COLUMNS, row, strict=True)) for row in rows])).rows == rows
    assert "empty" in refusal(read, write([]), "bad_file")
    assert "list of dicts" in refusal(write, [[1]], "bad_file")


def test_a_workbook_does_not_depend_on_the_time():
    first = tables.write_xlsx(REPORT)
    time.sleep(2.1)  # A zip's clock ticks every two seconds.
    assert tables.write_xlsx(REPORT) == first


def test_importing_loads_no_heavy_library():
    code = "import sys, toolloop.tables; print({'openpyxl', 'python_calamine', 'charset_normalizer'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
