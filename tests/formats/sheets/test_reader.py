import datetime

import pytest
import xlsxwriter
from hypothesis import given, settings, strategies as st

from microlake.errors import UsageError
from microlake.formats.sheets.reader import read_sheet

NUMERIC_COLUMNS = ["pixel_size_um", "temperature_c"]
EXPECTED_CELLS = [
    {"file": "Prüfung 50µm.tif", "pixel_size_um": 0.195, "temperature_c": 1450, "specimen": "=1+1"},
    {"file": "b.tif", "pixel_size_um": 2.501, "specimen": "7"},
]
COMMA_CSV = (
    "file,pixel_size_um,temperature_c,specimen\nPrüfung 50µm.tif,0.195,1450,=1+1\nb.tif,2.501,,7\n"
)
GERMAN_CSV = (
    "Versuche, Mai;;;\r\n\r\nFile; Pixel size (µm);Temperature [°C];SPECIMEN;\r\n"
    "Prüfung 50µm.tif ;0,195;1450 °C;=1+1;\r\n;;;\r\nb.tif;2,501;n/a;7\r\n;;;\r\n"
)


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(content):
        (tmp_path / "x").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sheet(tmp_path / "x", "samples.csv", NUMERIC_COLUMNS)

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text", [COMMA_CSV, GERMAN_CSV, COMMA_CSV.replace(",", "\t").replace("\n", "\r")]
)
def test_all_csv_dialects_give_the_same_rows(text, encoding, read_rows):
    assert [row.cells for row in read_rows(text.encode(encoding))] == EXPECTED_CELLS


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text("abß üÄéñø°µ_1", min_size=1).map(lambda name: f"x{name}.tif"), st.booleans())
def test_accented_names_are_decoded(tmp_path_factory, name, is_cp1252):
    path = tmp_path_factory.getbasetemp() / "accents"
    path.write_text(f"file\n{name}\n", "cp1252" if is_cp1252 else "utf-8")
    # Such pairs as ß° are valid UTF-8 too, so their encoding is undecidable.
    if not is_cp1252 or "\ufffd" in path.read_text("utf-8", "replace"):
        assert read_sheet(path, "samples.csv", [])[0].cells == {"file": name}


def test_whitespace_is_normalized_except_in_file_names(read_rows):
    rows = read_rows("file,specimen\na\xa01,heat\xa0A\nb, heat  A\0\n")
    assert [list(row.cells.values()) for row in rows] == [["a\xa01", "heat A"], ["b", "heat A"]]


def test_rows_are_numbered_as_the_spreadsheet_shows_them(read_rows):
    assert [row.number for row in read_rows(GERMAN_CSV)] == [4, 6]


def make_workbook(path, tabs, merged_range=None):
    with xlsxwriter.Workbook(
        path, {"strings_to_formulas": False, "default_date_format": "d.m"}
    ) as workbook:
        for name, rows in tabs.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows, 2):
                sheet.write_row(row_index, 1, row)
        if merged_range:
            sheet.merge_range(*merged_range)
    return path.read_bytes()


def test_a_workbook_gives_the_same_rows_as_csv(tmp_path, read_rows):
    table = [
        ["Trials"],
        list(EXPECTED_CELLS[0]),
        list(EXPECTED_CELLS[0].values()),
        ["b.tif", "2.501", None, 7],
    ]
    rows = read_rows(make_workbook(tmp_path / "a.xlsx", {"Notes": [["hello"]], "Data": table}))
    assert [row.cells for row in rows] == EXPECTED_CELLS
    assert [row.number for row in rows] == [5, 6]


def test_a_merged_cell_applies_to_each_of_its_rows(tmp_path, read_rows):
    table = [["file", "temperature_c"], ["a"], ["b"]]
    rows = read_rows(
        make_workbook(tmp_path / "a.xlsx", {"Data": table}, merged_range=("C4:C5", 1450))
    )
    assert [row.cells["temperature_c"] for row in rows] == [1450, 1450]


def test_an_invalid_workbook_names_the_cause(tmp_path, read_rows):
    table = [["file", "pixel_size_um"], ["a", datetime.date(2027, 6, 3)]]
    with pytest.raises(UsageError, match="row 4: pixel_size_um is `2027-06-03"):
        read_rows(make_workbook(tmp_path / "a.xlsx", {"Data": table}))
    with pytest.raises(UsageError, match=r"several tabs \(Old, New\)"):
        read_rows(make_workbook(tmp_path / "a.xlsx", {"Old": table, "New": table}))


@pytest.mark.parametrize(
    ("cell", "expected"), [("1.450,5", 1450.5), ("1 450", 1450), ("1,2E-3", 0.0012), ("−20", -20)]
)
def test_locale_specific_numbers_are_parsed(cell, expected, read_rows):
    assert read_rows(f"file;temperature_c\na;{cell}")[0].cells["temperature_c"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file;temperature_c\na;1.450", "row 2: temperature_c is `1.450`.* 1.45 or 1450"),
        ('file,temperature_c\na,"1,450"', "row 2: .* 1.45 or 1450"),
        ("file,pixel_size_um\na,3,6", "row 2: `a,3,6` has more cells"),
        ("file,pixel_size_um\na,195 nm", "row 2: pixel_size_um is `195 nm`"),
        ("file,pixel_size_um\na,inf", "not a number"),
        ("file,pixel_size_um\n\n,3.6", "row 3: `3.6` names no file"),
        ("file,pixel_size_um\na,1\na,2", "rows 2 and 3: file `a`"),
        ("file,pixel size (nm)\na,195", "none called `pixel_size_um`"),
        ("file,Pixel size (µm/px)\na,0.2", "none called `pixel_size_um`"),
        ("file,Temperature (deg C)\na,1450", "none called `temperature_c`"),
        ("file,temperture_c\na,1450", "none called `temperature_c`"),
        ("file,Specimen,specimen\na,b,c", "`specimen` twice"),
        ("picture,specimen\na,b", "no column `file`"),
        ('file,specimen\na,"b\nc,d', "cannot be read"),
        (b"PK\x03\x04 and no more", "cannot be read"),
    ],
)
def test_an_invalid_sheet_names_the_cause(text, message, read_rows):
    with pytest.raises(UsageError, match=message):
        read_rows(text)
