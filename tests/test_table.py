import io
import re
import zipfile
from importlib.resources import files
from tempfile import TemporaryFile

import pytest
from openpyxl import Workbook
from openpyxl.chart import BarChart

from activities.stock.column import Column
from activities.stock.figures import Figures
from toolloop.errors import ToolError
from toolloop.tables.numbers import parse_units

HEADER = ["sku", "available_units"]


def read(content, repeats="", name="available_units", **settings):
    with TemporaryFile() as file:
        file.write(content.encode() if isinstance(content, str) else content)
        return Figures(file, Column(name, "INVENTORY", repeats, **settings))


def column(*cells, separator=";"):
    """A table whose SKUs are s0, s1 and so on."""
    return read(f"sku{separator}available_units\n" + "".join(f's{i}{separator}"{c}"\n' for i, c in enumerate(cells)))


def xlsx(**sheets):
    workbook = Workbook()
    workbook.create_chartsheet("Chart").add_chart(BarChart())
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(data := io.BytesIO())
    return data.getvalue()


def refusal(call, argument, code="bad_source"):
    with pytest.raises(ToolError) as caught:
        call(argument)
    assert caught.value.code == code
    return caught.value.message


def test_sample():
    data = files("activities.stock").joinpath("sample.csv").read_bytes()
    available, requested = read(data), read(data, name="requested_units")
    assert (len(available), available.units("sku_123"), requested.units("sku_123")) == (200, 42, 31)
    assert sum(requested.units(f"sku_{i:03}") > available.units(f"sku_{i:03}") for i in range(1, 201)) == 20


@pytest.mark.parametrize(
    "text",
    [
        "sku,available_units\r\na,42\r\nb,7",
        "sku;available_units\ra;42\rb;7\r",
        "sku\tnote\tavailable_units\na\t\t42\nb\tx, y\t7\n",
        "| sku | available_units |\n|---|---|\n| a | 42 |\n| b | 7 |\n",
        "sep=^\nsku^available_units\na^42\nb^7\n",
        " Available Units ,ＳＫＵ\n42,a\n7,b\n",
        "Stock, March\nSKU\n\nsku;available_units\n\na;42\n;\nb;7\nTotal:;49\n合計;49\n;49\n",
        "sku,available_units\na,42\nsku,available_units\nb,7\n",
        "sku,available_units\na,42\navailable_units,sku\n7,b\n",
        "sku,available_units\na,42\nb,7\n\nsku,price\na,3\nc,9\n",
        'sku,note,available_units\n"a", "two\nlines, ""quoted""", "42"\nb,12" pipe,7\n',
        'sku,available_units,note\na,42,"never closed\nb,7,"fine"\n',
        "sku,available_units,note\na,42\nb,7,x\n",
        "sku,available_units,requested_units\na,42,310,\nb,7,1,\n",
        "sku,available_units,\na,42,recount\nb,7,\n",
        "sku,site,available_units\na,East,42\nb,East,7\n,Total,49\n",
        "sku,price,available_units\na,1,42\nb,2,7\n,3,49\n",
    ],
)
def test_layouts(text):
    table = read(text)
    assert (len(table), table.units("a"), table.units("b")) == (2, 42, 7)


@pytest.mark.parametrize(
    ("encoding", "sku"),
    [(encoding, "ねじ-1") for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp932")]
    + [("cp932", "部品①"), ("cp1252", "Café-1")],
)
@pytest.mark.parametrize("titled", [False, True])
def test_encodings(encoding, sku, titled):
    title = f"{sku}\r\n" if titled else ""
    assert read(f"{title}sku,available_units\r\n{sku},42\r\n".encode(encoding)).units(sku) == 42


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["42.0"], ",", 42),
        (["1,234"], ",", 1234),
        (["12,5"], ",", 12.5),
        (["0,125"], ";", 0.125),
        (["1.234,5"], ";", 1234.5),
        (["1,234.5"], ";", 1234.5),
        (["1.234", "2,5"], ";", 1234),
        (["1.234", "1.000.000"], ";", 1234),
        (["1.234", "2.5"], ";", 1.234),
        (["1,234", "2,5"], ";", 1.234),
        (["1\u202f234"], ";", 1234),
        (["1’234.50"], ";", 1234.5),
        (["12,34,567"], ",", 1234567),
        (["１，２３４"], ",", 1234),
        (["4.2E+01"], ",", 42),
        (["9007199254740993"], ",", 9007199254740993),
        *[([cell], ",", -5) for cell in ("-5", "−5", "(5)", "5-", "▲5", "'-5")],
    ],
)
def test_written_numbers(cells, separator, expected):
    units = column(*cells, separator=separator).units("s0")
    assert (units, type(units)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        ([""], ",", "is empty"),
        (["1.234"], ",", "ambiguous. Write 1234 if that is meant, or else 1.2340"),
        (["1.234"], ";", "ambiguous"),
        (["1,234"], "\t", "ambiguous"),
        (["1,234", "2,5"], ",", "ambiguous"),
        (["1.234", "2,5", "2.5"], ";", "ambiguous"),
        (["1.23E+11"], ",", "rounded"),
        *[([cell], ",", "not a number") for cell in ("n/a", "NaN", "-", "10²", "1_0", "1 2", "1,2,3", "5%", "--5")],
    ],
)
def test_bad_cell_spoils_only_its_sku(cells, separator, cause):
    table = column("7", *cells, separator=separator)
    message = refusal(table.units, "s1")
    assert all(part in message for part in ("Row 3", cells[0], cause))
    assert table.units("s0") == 7


@pytest.mark.parametrize(
    "text",
    [
        "sku,available_units\na,1,234\nb,7\n",
        "sku,available_units\na,12,5\nb,7\n",
        "sku,available_units,note\na,1,234,\nb,7,\n",
        "sku,available_units,\na,1,234\nb,7,\n",
        "sku,name,available_units,note\na,Bolt, 10,5,\nb,Nut,7,\n",
    ],
)
def test_unquoted_separator_is_not_misread(text):
    table = read(text)
    assert "more cells than the header" in refusal(table.units, "a")
    assert table.units("b") == 7


@pytest.mark.parametrize(
    "text",
    [
        "note\na,1,234\nb,7,recount\n",
        "note\na,1,234\n",
        "note\na,1,234\nb,2,345\n",
        "note\na,'-1,234.5\nb,7,recount\n",
        "site\na,1,234\n",
        "site\na,1,234\nb,7,\n",
        "site\na,1,234\nb,7\n",
        "site\na,12,5\nb,7,East\n",
        "site,note\na,1,234,East\nb,7,West,recount\n",
        "price,site\na,1,234,9.5\nb,7,2.5,East\n",
    ],
)
def test_a_split_number_in_a_row_of_the_right_length_is_ambiguous(text):
    assert "is ambiguous" in refusal(read(f"sku,available_units,{text}").units, "a")


def test_a_split_number_spoils_the_columns_after_it_and_no_other_row():
    table = read("sku,available_units,requested_units,note\na,1,234,5\nb,7,310,recount\n", name="requested_units")
    assert "is ambiguous" in refusal(table.units, "a")
    assert table.units("b") == 310


@pytest.mark.parametrize(
    "text",
    [
        "requested_units\na,1,234\n",
        "price,note\na,1,234,\nb,7,,recount\n",
        "bin\na,1,234\nb,7,12\n",
        "bin\na,1,234\nb,7,101\n",
        "note\na,1,2024\nb,7,recount\n",
        "note\na,1,234 on order\n",
    ],
)
def test_a_number_in_the_next_column_is_no_split(text):
    assert read(f"sku,available_units,{text}").units("a") == 1


@pytest.mark.parametrize(
    ("encoding", "sku", "cell"),
    [("cp1252", sku, "1234") for sku in ("Crème", "CAFÉ-1", "Größe", "Ø12", "Túnel")]
    + [("cp1252", "a", "1\u00a0234"), ("cp932", "ﾈｼﾞ-1", "1234"), ("cp932", "ねじ", "１２３４")],
)
def test_bytes_that_fit_two_encodings(encoding, sku, cell):
    table = read(f"sku;available_units\n{sku};{cell}\n".encode(encoding))
    assert table.units(sku) == table.units(sku.upper()) == 1234


@pytest.mark.parametrize(
    "text",
    ["sku|name|available_units|price\na|Café|42|31\n", "sku|Libellé|price|available_units|note\na|Nut|31|42|\n"],
)
def test_a_pipe_that_may_be_half_a_character_is_not_misread(text):
    assert "Save it as CSV UTF-8" in refusal(read(text.encode("cp1252")).units, "a")


def test_a_sku_in_an_unsupported_encoding_names_the_cause():
    table = read("sku,available_units\nболт,1\n".encode("cp1251"))
    assert "Save it as CSV UTF-8" in refusal(table.units, "болт", "unknown_sku")


@pytest.mark.parametrize(
    ("encoding", "sku"), [("utf-8", "ねじ"), ("utf-16", "ねじ"), ("cp932", "ねじ"), ("cp1252", "Crème")]
)
def test_a_long_file_whose_only_special_letters_come_last(encoding, sku):
    rows = "".join(f"{number:060},{number}\n" for number in range(120_000))
    table = read(f"sku,available_units\n{rows}{sku},42\n".encode(encoding))
    assert [table.units(name) for name in (f"{1:060}", f"{119_999:060}", sku)] == [1, 119_999, 42]


@pytest.mark.parametrize("second", ["a,5", "A,5", "ａ,5", "sku,available_units\na,5"])
def test_a_repeated_sku_needs_the_setting(second):
    table = read(f"sku,available_units\na,5\nb,7\n{second}\n")
    assert "INVENTORY_REPEATS" in refusal(table.units, "a")
    assert table.units("b") == 7


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,East,5\na,West,5", 10),
        ("a,East,0.1\na,West,0.2", 0.3),
        ("a,East,0.5\na,West,1.5\na,Returns,'-4", -2),
        ("a,East,5\navailable_units,sku\n6,a", 11),
        ("a,East,5\na,West,5\na,Subtotal,10\na Total,,10\nTotal,,10", 10),
        ("a,合計,10\na,東京,5\na,大阪,5", 10),
        ("a,Total Care East,5\na,Total Care West,5", 10),
    ],
)
def test_repeats_are_summed(rows, expected):
    units = read(f"sku,site,available_units\n{rows}\n", "sum").units("a")
    assert (units, type(units)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,West,", "is empty"),
        ("A,West,5", "spelled 'a', 'A'"),
        ("a,West,5\na,Total,12", "subtotal in row 4"),
        ("a,West (total loss),5", "subtotal in row 3"),
        (",West,5", "no SKU"),
    ],
)
def test_a_doubtful_sum_is_refused(rows, cause):
    assert cause in refusal(read(f"sku,site,available_units\na,East,5\n{rows}\n", "sum").units, "a")


def test_repeats_that_must_agree():
    table = read("Stock\nsku,available_units\na,1\nb,7\na ,2\nb,7.0\n", "same")
    assert "1 in row 3, 2 in row 5" in refusal(table.units, "a")
    assert (len(table), table.units("b")) == (2, 7)


def test_a_sku_named_only_on_its_first_row_is_not_read_in_part():
    table = read(
        xlsx(Stock=[["sku", "site", "available_units"], ["a", "East", 5], [None, "West", 5], ["b", "East", 7]])
    )
    assert "Row 3" in refusal(table.units, "a")
    assert table.units("b") == 7


def test_sku_matching():
    table = read("sku,available_units\nab,1\nAB,2\nCd-1,3\n'007,4\n", "same")
    assert [table.units(sku) for sku in ("ab", "AB", " cd-1 ", "ＣＤ－１", "007")] == [1, 2, 3, 3, 4]
    assert "'ab', 'AB'" in refusal(table.units, "Ab", "unknown_sku")
    assert "'7' is not in the file" in refusal(table.units, "7", "unknown_sku")


def test_workbook():
    rows = [[], ["Stock"], [None, "SKU", "Available Units"], [None, 123.0, 42.0], [None, "a", 1.234]]
    rows += [[None, "text", "1.234"], [None, "flag", True], [None, "error", "#N/A"], [None, "none"]]
    table = read(xlsx(Notes=[["Read me"]], Template=[HEADER], Stock=rows))
    assert [repr(table.units(sku)) for sku in ("123", "a")] == ["42", "1.234"]
    assert "Row 6: available_units of SKU 'text', '1.234', is ambiguous" in refusal(table.units, "text")
    assert "'True', is not a number" in refusal(table.units, "flag")
    assert "'#N/A', is not a number" in refusal(table.units, "error")
    assert "is empty" in refusal(table.units, "none")


@pytest.mark.parametrize(
    ("content", "sku_field", "units_field"),
    [
        ("在庫表\n品番,倉庫,在庫数\na,東京,40\na,大阪,2\n合計,,42\n".encode("cp932"), "品番", "在庫数"),
        ("ITEM NO;On Hand $;On Hand\na;9;42\n\nItem No.;x;Price\na;1;1\n", "Item No.", "On Hand"),
        ("#,Qty 2027\na,40\nQty 2027,#\n2,a\n", "#", "Qty 2027"),
    ],
)
def test_headers_from_settings(content, sku_field, units_field):
    assert read(content, "sum", sku_field=sku_field, units_field=units_field).units("a") == 42


SITES = xlsx(
    Notes=[["Read me"]],
    Site1=[HEADER, ["a", 40], ["b", "n/a"]],
    Site2=[["Osaka"], HEADER[::-1], [2, "a"]],
    Summary=[HEADER, ["a", 42]],
    Prices=[["sku", "price"], ["a", 9]],
)


@pytest.mark.parametrize("sheets", ["site1, SITE2", "Site*", "*, !Summary, !Prices", "!Su*,!P*", "Summary"])
def test_a_sheet_for_each_site(sheets):
    assert read(SITES, "sum", sheets=sheets).units("a") == 42


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ("Site1, Site3", "matches 'site3'"),
        ("S*", "Add !Summary"),
        ("*, !Summary", "'Prices' has no"),
        ("Notes", "'Notes'"),
    ],
)
def test_sheets_that_would_give_a_wrong_sum(sheets, cause):
    message = refusal(lambda data: read(data, "sum", sheets=sheets), SITES)
    assert cause in message and "INVENTORY_SHEETS" in message


def test_errors_name_the_sheet():
    table = read(SITES, sheets="Site*")
    assert "2 in row 3 of sheet 'Site2'. Set INVENTORY_REPEATS" in refusal(table.units, "a")
    assert "Row 3 of sheet 'Site1'" in refusal(table.units, "b")


def with_sheet_xml(edit):
    """A workbook where SKU a has 42, and whose sheet is the pieces that `edit` makes of its XML."""
    original = zipfile.ZipFile(io.BytesIO(xlsx(Stock=[HEADER, ["a", 42], ["b", 1.234]])))
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as edited:
        for name in original.namelist():
            content = original.read(name)
            with edited.open(name, "w") as member:
                member.writelines(edit(content) if b"<v>42</v>" in content else [content])
    return data.getvalue()


@pytest.mark.parametrize("stray", ["D4", "Z1048576", "XFD1048576"])
@pytest.mark.parametrize("dimension", ["A1", "A1:XFD1048576"])
def test_a_stray_cell_or_a_wrong_dimension_changes_nothing(stray, dimension):
    row = f'<row r="{stray.lstrip("DFXZ")}"><c r="{stray}"><v>1</v></c></row></sheetData>'.encode()
    declared = f'<dimension ref="{dimension}"'.encode()
    table = read(
        with_sheet_xml(lambda xml: [re.sub(b'<dimension ref=".*?"', declared, xml).replace(b"</sheetData>", row)])
    )
    assert (table.units("a"), table.units("b")) == (42, 1.234)


@pytest.mark.parametrize("megabytes", [400, 1100])
def test_a_workbook_that_expands_hugely_is_refused(megabytes):
    def with_huge_cell(xml):
        before, _, after = xml.partition(b"<v>42")
        return [before, b"<v>", *[b"1" * 2**20] * megabytes, after]

    assert "too large" in refusal(read, with_sheet_xml(with_huge_cell))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        ("品番,在庫数\na,1\n", "'品番', '在庫数'. Set INVENTORY_SKU_FIELD and INVENTORY_UNITS_FIELD"),
        ("<!DOCTYPE html>\n<title>Contoso</title>", "sign-in page"),
        ('{"value": []}', "Put {sku} in INVENTORY_SOURCE"),
        (" \r\n", "is empty"),
        ("sku,available_units\n", "no rows"),
        ("Stock\nsku;qty\na;1\n", "no column named available_units. Headers found: 'sku', 'qty'"),
        ("item,available_units\na,1\n", "no column named sku. Headers found: 'item', 'available_units'"),
        ("sku,available_units,Available Units\na,1,2\n", "more than one column named available_units"),
        (b"\x81\x00\xd8\xd8\x81", "known encoding"),
        (b"sku,available_units\n" + b"a" * 1_000_000, "longer than the limit"),
        (b"sku,available_units\n" + b'"a\n",' * 250_000, "longer than the limit"),
        (b"sku,available_units\n" + b"a," * 20_000, "16,384 cells"),
        (xlsx(), "is empty"),
        (xlsx(Stock=[HEADER, ["a", 1]])[:500], "corrupt"),
        (xlsx(Stock=[["sku", "qty"]]), "Headers found: 'sku', 'qty'"),
        (xlsx(East=[HEADER, ["a", 1]], West=[HEADER, ["b", 2]]), "'East', 'West'. Set INVENTORY_SHEETS"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_bad_files(content, cause):
    assert cause in refusal(read, content)


@pytest.mark.parametrize(("value", "expected"), [(42, 42), (42.0, 42), (-1.5, -1.5), (" 42 ", 42), ("1.234", 1.234)])
def test_parse_units(value, expected):
    units = parse_units(value)
    assert (units, type(units)) == (expected, type(expected))


@pytest.mark.parametrize("value", [True, None, float("nan"), float("inf"), "NaN", "", "1,234", "1_0", [1], "9" * 400])
def test_parse_units_refuses(value):
    with pytest.raises(ValueError, match="is not a number"):
        parse_units(value)
