import csv
import datetime
import zipfile

import polars as pl
from python_calamine import CalamineWorkbook

from microlake.formats.sheets import writers

TABLE = pl.DataFrame(
    {
        "specimen": ["=1+1", "{=A1}", "@x", "<b>x</b>", "50 µm", None],
        "value": [-1.5, 3.2e-10, 0.1, None, float("nan"), 7.0],
        "sizes": [[1, 2]] * 6,
        "at": [datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC)] * 6,
    }
)


def test_csv_escapes_formulas_and_preserves_numbers(tmp_path):
    writers.write_csv(TABLE, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["specimen"] for row in rows] == ["'=1+1", "{=A1}", "'@x", "<b>x</b>", "50 µm", ""]
    assert [float(row["value"]) for row in rows[:3]] == [-1.5, 3.2e-10, 0.1]


def test_excel_has_no_formulas_and_splits_long_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_MAX_TAB_ROW_COUNT", 5)
    writers.write_excel({"a/b": TABLE, "empty": TABLE.clear()}, tmp_path / "a.xlsx")
    workbook = CalamineWorkbook.from_path(tmp_path / "a.xlsx")
    assert workbook.sheet_names == ["a_b", "a_b (2)", "empty"]
    header, *rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert header == TABLE.columns
    assert [row[0] for row in rows] == TABLE["specimen"][:5].to_list()
    assert [row[1] for row in rows] == [-1.5, 3.2e-10, 0.1, "", ""]
    assert b"<f" not in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")
