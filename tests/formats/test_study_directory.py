import subprocess
import sys

import numpy as np
import pytest
import tifffile

from microlake.errors import UsageError
from microlake.formats.study_directory import has_labelme_files, has_videos, list_study


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_files_are_grouped_by_role(tmp_path):
    unusual_name = "Prüfung 1450°C/it's 50µm #1 [a].TIF"
    junk_names = [
        "Thumbs.db",
        ".DS_Store",
        "._run1.avi",
        "~$samples.xlsx",
        "a.pdf",
        "labels/._a.png",
    ]
    create_files(
        tmp_path,
        unusual_name,
        "run1.avi",
        "scan.czi",
        "Samples.CSV",
        "study.yaml",
        "labels/a/1.png",
    )
    create_files(tmp_path, *junk_names, "results/.microlake", "results/maps/a.png")
    listing = list_study(tmp_path, has_sequences=False)
    assert listing.sources == {name: (name,) for name in (unusual_name, "run1.avi", "scan.czi")}
    assert (listing.labels, listing.sheet) == (("labels/a/1.png",), "Samples.CSV")
    assert listing.misplaced == ()
    create_files(tmp_path, "sample.csv", "field.json")
    assert list_study(tmp_path, has_sequences=False).misplaced == ("field.json", "sample.csv")


def test_masks_next_to_their_images_are_not_sources(tmp_path):
    misplaced = ("a_Simple Segmentation.png", "b/c_mask.tif", "masks/c.png", "samples.txt")
    sources = ("a.tif", "a_roi.tif", "b/c.tif", "face_mask.tif", "masks/fibres.tif")
    create_files(tmp_path, *misplaced, *sources)
    listing = list_study(tmp_path, has_sequences=False)
    assert (tuple(listing.sources), listing.misplaced) == (sources, misplaced)


def test_subdirectory_of_stills_is_one_sequence_in_natural_order(tmp_path):
    create_files(
        tmp_path, "a/f10.png", "a/F2.png", "a/f1.png", "a/b/f1.png", "a/run.avi", "top.png"
    )
    tifffile.imwrite(tmp_path / "a/f3.tif", np.zeros((8, 9), np.uint8))
    tifffile.imwrite(tmp_path / "a/stack.tif", np.zeros((5, 8, 9), np.uint8))
    assert list_study(tmp_path, has_sequences=True).sources == {
        "a": ("a/f1.png", "a/F2.png", "a/f3.tif", "a/f10.png"),
        "a/b": ("a/b/f1.png",),
        **{name: (name,) for name in ("a/run.avi", "a/stack.tif", "top.png")},
    }


def test_decimal_times_in_names_sort_numerically(tmp_path):
    names = ("a/t0.png", "a/t0.25.png", "a/t0.5.png", "a/t1.png", "a/t1.25.png", "a/t10.png")
    create_files(tmp_path, *names)
    assert list_study(tmp_path, has_sequences=True).sources["a"] == names


def test_counter_after_a_dot_sorts_as_an_integer(tmp_path):
    names = tuple(f"a/run1.{index}.png" for index in range(1, 12))
    create_files(tmp_path, *names)
    assert list_study(tmp_path, has_sequences=True).sources["a"] == names


def test_symlink_cycle_is_not_followed(tmp_path):
    create_files(tmp_path, "a/x.png")
    (tmp_path / "a" / "cycle").symlink_to(tmp_path)
    assert list(list_study(tmp_path, has_sequences=False).sources) == ["a/x.png"]


def test_two_sheets_are_an_error(tmp_path):
    create_files(tmp_path, "samples.csv", "samples.xlsx")
    with pytest.raises(UsageError, match=r"samples\.csv, samples\.xlsx"):
        list_study(tmp_path, has_sequences=False)


def test_analysis_is_guessed_only_from_unambiguous_files(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 9), np.uint8))
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 3), np.uint8), append=True)
    create_files(tmp_path, "labels/a.json")
    assert (has_videos(tmp_path), has_labelme_files(tmp_path)) == (False, False)
    (tmp_path / "labels/a.json").write_text('{"shapes": []}')
    assert (has_videos(tmp_path), has_labelme_files(tmp_path)) == (False, True)
    tifffile.imwrite(tmp_path / "b.tif", np.zeros((5, 8, 9), np.uint8))
    assert has_videos(tmp_path)


def test_listing_and_sheets_import_no_heavy_library(tmp_path):
    create_files(tmp_path, "run1.avi", "a/f1.png", "labels/a.png")
    tifffile.imwrite(tmp_path / "a/f2.tif", np.zeros((8, 9), np.uint8))
    script = """
import pathlib, sys, microlake.formats.sheets.reader
from microlake.formats.study_directory import list_study
assert len(list_study(pathlib.Path(), True).sources) == 2
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"numpy", "polars", "av", "PIL", "tifffile"} & set(modules.split())
