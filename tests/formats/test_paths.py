import pytest

from microlake.formats.paths import PathIndex
from microlake.formats.suffixes import strip_suffix

FILES = ["a.png", "b.png", "heat 2/b.png", "heat 2/c.png", "Prüfung.tif"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("C", ["heat 2/c.png"]),
        (".\\Heat 2\\c.PNG", ["heat 2/c.png"]),
        ("pru\u0308fung", ["Prüfung.tif"]),
        ("b", ["b.png", "heat 2/b.png"]),
        ("D:\\data\\a.png", ["a.png"]),
        ("/data/heat 2/b", ["heat 2/b.png"]),
        ("/data/heat 2/a.png", []),
        ("/data/heat 3/c.png", []),
        ("/export/images/c.png", ["heat 2/c.png"]),
        ("heat 3/a.png", []),
        ("a.tif", []),
        ("", []),
    ],
)
def test_a_path_matches_only_the_files_that_it_can_refer_to(path, expected):
    assert PathIndex(FILES, strip_suffix).find_files(path) == expected


def test_a_longer_suffix_takes_precedence_over_the_base_directory():
    index = PathIndex(["one/a.png", "two/a.png"], strip_suffix)
    assert index.find_by_suffix("..\\raw\\a.png", "one") == ["one/a.png"]
    assert index.find_by_suffix("..\\two\\a.png", "one") == ["two/a.png"]
