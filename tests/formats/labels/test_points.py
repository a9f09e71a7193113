"""Reading labels/points.csv."""

import polars as pl
import pytest

from microlake.errors import BadFileError
from microlake.formats.labels.points import CountedImage, Point, read_points

IMAGES = {
    "a/field.png": CountedImage("aa", 40, 60),
    "b/field.png": CountedImage("bb", 40, 60),
    "b/other.png": CountedImage("cc", 40, 60),
}
HEADER = "point,file,x_px,y_px,phase,weight,batch_end,image,ignored\n"
TABLE = (
    f"{HEADER}2,a/field.png,59,3,,1.25,2,sha-aa,\n"
    "1,b/field.png,5,39,δ ferrite,0.875,2,sha-bb,[0 0 2 9]\n"
)
EXPECTED = [
    Point(1, "b/field.png", 5, 39, "δ ferrite", 0.875, 2, "sha-bb", [[0, 0, 2, 9]]),
    Point(2, "a/field.png", 59, 3, None, 1.25, 2, "sha-aa", []),
]
UNIFORM_HEADER = "file,x_px,y_px,phase\n"


@pytest.fixture
def read_table(tmp_path):
    def read_content(content):
        path = tmp_path / "points.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_points(path, "labels/points.csv", IMAGES, ["δ ferrite", "bainite"])

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace(",", ";").replace("1.25", "1,25").replace("0.875", "0,875"),
        TABLE.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        TABLE.replace("/", "\\").replace("δ ferrite", " Δ  Ferrite"),
        TABLE.replace("δ ferrite", "") + TABLE,
        TABLE.replace("b/field.png", "before-renaming.png"),
    ],
)
def test_equivalent_tables_give_the_same_points(read_table, content):
    assert read_table(content) == EXPECTED


def test_workbook_gives_the_same_points(read_table, tmp_path):
    pl.read_csv(TABLE.encode()).write_excel(tmp_path / "points.xlsx")
    assert read_table((tmp_path / "points.xlsx").read_bytes()) == EXPECTED


def test_uniform_count_is_numbered_in_row_order(read_table):
    points = read_table(f"{UNIFORM_HEADER}other,9.7,2.5,No phase\na/field.png,0,0,?\n")
    assert points == [
        Point(1, "b/other.png", 9, 2, "none", None, None, None, []),
        Point(2, "a/field.png", 0, 0, "?", None, None, None, []),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("1.25", ""), "Row 2: `weight` is missing"),
        (TABLE.replace("1.25", "0"), "weight is 0"),
        (TABLE.replace("59", "60"), "is outside a/field.png"),
        (TABLE.replace("[0 0 2 9]", "0"), "ignored is `0`"),
        (TABLE.replace("δ ferrite", "1"), "Row 3: phase is `1`"),
        (TABLE.replace(",phase,", ",answer,"), "in `answer`, and none in `phase`"),
        (TABLE + TABLE.replace("59", "58"), "point 2 occurs twice"),
        (TABLE + TABLE.replace("δ ferrite", "bainite"), "in an earlier row"),
        (f"{UNIFORM_HEADER}field.png,1,1,bainite", "could be any of"),
        (f"{UNIFORM_HEADER}b/othr.png,1,1,bainite", "Did you mean 'b/other.png'"),
        (f"{UNIFORM_HEADER}other.png,-0.5,1,bainite", "is outside"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(read_table, content, message):
    with pytest.raises(BadFileError, match=message):
        read_table(content)
