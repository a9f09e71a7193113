import json
import re

import h5py
import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi, roiwrite

from microlake.errors import BadFileError, UsageError
from microlake.formats.labels.diameters import read_diameters
from microlake.formats.labels.reader import (
    Grades,
    Label,
    LabelRejection,
    PointLabel,
    Target,
    read_class_names,
    read_labels,
)

PHASES = ["martensite", "bainite"]
TARGETS = {
    "a.tif": Target(30, 40, None),
    "b.tif": Target(30, 40, None),
    "c.tif": Target(30, 40, None),
    "1450°C/a.TIF": Target(30, 40, None),
    "run1.avi": Target(30, 40, 50),
    "seq 1.5": Target(30, 40, 9, [f"seq 1.5/f{index}.tif" for index in range(1, 10)]),
}
MASK = np.zeros((30, 40), np.uint8)
MASK[5:15, 10:30] = 1
VERTICES = [[10, 5], [30, 5], [30, 15], [10, 15]]


def write_label(path, content):
    if callable(content):
        content(path)
    elif isinstance(content, dict | str):
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    elif isinstance(content, ImagejRoi | list):
        roiwrite(path, content, mode="w")
    elif path.suffix == ".tif":
        tifffile.imwrite(path, content)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        Image.fromarray(content).save(path)


@pytest.fixture
def read_files(tmp_path):
    def write_and_read(contents, phases=None, mask_values=None, targets=TARGETS, rejected=()):
        files = {}
        for index, (name, content) in enumerate(contents.items()):
            path = tmp_path / name.rpartition("/")[2]
            write_label(path, content)
            # The object store keeps files without their extension.
            files[f"labels/{name}"] = path.copy(tmp_path / str(index))
        return list(read_labels(files, targets, phases, mask_values, rejected))

    return write_and_read


def write_palette_png(path):
    image = Image.fromarray(MASK)
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(path)


def write_ilastik_export(path):
    with h5py.File(path, "w") as file:
        file["exported_data"] = MASK[..., np.newaxis] + 1


def make_roi(roi_type=ROI_TYPE.POLYGON, points=VERTICES, name="x", **position):
    roi = ImagejRoi.frompoints(points, name=name, **position)
    roi.roitype = roi_type
    return roi


def make_labelme(*shapes, image="a.tif", height=30):
    records = [dict(zip(("label", "shape_type", "points"), shape, strict=True)) for shape in shapes]
    return {"shapes": records, "imagePath": image, "imageHeight": height, "imageWidth": 40}


def make_coco(segmentation, *images):
    return {
        "images": [
            {"id": path, "file_name": path, "height": 30, "width": 40}
            for path in (*images, "c.tif")
        ],
        "categories": [{"id": 7, "name": "Bainite"}],
        "annotations": [
            {"image_id": path, "category_id": 7, "segmentation": segmentation} for path in images
        ],
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.png", MASK),
        ("a.png", MASK * 255),
        ("a.png", MASK > 0),
        ("a.png", MASK * np.uint16(300)),
        ("a.png", write_palette_png),
        ("a.png", np.dstack([MASK * 255] * 3)),
        ("a.png", np.dstack([MASK * 0, MASK * 0, MASK * 128])),
        ("a.png", np.dstack([MASK * 0] * 3 + [MASK * 255])),
        ("A_mask.tif", MASK.astype(np.float32)),
        ("a.tif", lambda path: tifffile.imwrite(path, MASK * 255, photometric="miniswhite")),
        ("a.tif.npy", MASK.astype(np.int64)),
        ("a.roi", make_roi()),
        ("a.roi", make_roi(ROI_TYPE.POLYLINE)),
        ("a.zip", [make_roi(ROI_TYPE.FREEHAND, np.array(VERTICES, float))]),
        ("a.json", make_labelme(("grain", "rectangle", [[30, 15], [10, 5]]))),
        ("x.json", make_labelme(("grain", "polygon", VERTICES), image="..\\raw\\a.jpg")),
        ("all.json", make_coco([np.ravel(VERTICES).tolist()], "images/a.png")),
        (
            "all.json",
            make_coco({"size": [30, 40], "counts": [305, *[10, 20] * 19, 10, 315]}, "a.tif"),
        ),
        ("all.json", make_coco({"size": [30, 40], "counts": "a9:d0" + "0" * 37 + "W9"}, "a.tif")),
    ],
)
def test_all_label_formats_give_the_same_mask(name, content, read_files):
    (label,) = read_files({name: content})
    assert (label.source, label.frame) == ("a.tif", None)
    assert label.mask.dtype == np.uint8
    assert np.array_equal(label.mask, MASK)


@pytest.mark.parametrize(
    ("dtype", "unlabelled_value"), [(np.int64, -1), (np.uint8, 255), (np.float32, np.nan)]
)
def test_unlabelled_is_never_background(dtype, unlabelled_value, read_files):
    mask = MASK.astype(dtype)
    mask[20:] = unlabelled_value
    (label,) = read_files({"a.tif": mask}, PHASES)
    assert np.array_equal(label.mask[:20], MASK[:20])
    assert np.all(label.mask[20:] == 255)


def test_a_mask_cropped_above_the_data_bar_is_top_aligned(read_files):
    (label,) = read_files({"a.png": MASK[:22]}, PHASES)
    assert np.array_equal(label.mask, np.vstack([MASK[:22], np.full((8, 40), 255)]))


RGB_MASK = np.array([[255, 255, 255], [0, 0, 255]], np.uint8)[MASK]


@pytest.mark.parametrize(
    ("name", "content", "phases"),
    [
        ("a_Simple Segmentation.png", MASK + 1, None),
        ("a_Simple Segmentation.h5", write_ilastik_export, PHASES),
        ("a.png", MASK + 1, [*PHASES, "ferrite"]),
        ("a.png", MASK * 255, PHASES),
        ("a.png", 255 - MASK * 255, None),
        ("a.png", MASK * 100 + 50, PHASES),
        ("a.png", RGB_MASK, None),
    ],
)
def test_ambiguous_values_suggest_valid_mask_values(name, content, phases, read_files):
    with pytest.raises(UsageError, match=r"study\.yaml") as error:
        read_files({name: content}, phases)
    settings = yaml.safe_load(str(error.value).splitlines()[-1])
    (label,) = read_files({name: content}, phases, settings["mask_values"])
    assert np.array_equal(label.mask, MASK)


@pytest.mark.parametrize("phases", [None, PHASES])
def test_zero_is_suggested_as_unlabelled_for_ilastik_brush_strokes(phases, read_files):
    strokes = {"a_Labels.png": np.where(np.arange(40) < 35, MASK + 1, 0).astype(np.uint8)}
    with pytest.raises(UsageError, match=r"mask_values: \{0: unlabelled, 1: \w+, 2: \w+\}"):
        read_files(strokes, phases)


def test_an_rgb_mask_is_mapped_by_mask_values(read_files):
    (label,) = read_files(
        {"a.png": RGB_MASK}, PHASES, {0xFFFFFF: "unlabelled", 0x0000FF: "Bainite"}
    )
    assert np.array_equal(label.mask, np.where(MASK, 1, 255))
    with pytest.raises(UsageError, match="`pearlite`"):
        read_files({"a.png": RGB_MASK}, PHASES, {0: "pearlite"})


def test_an_unmapped_value_rejects_only_its_file(read_files):
    *labels, rejection = read_files({"a.png": MASK, "b.png": MASK, "c.png": MASK * 7}, PHASES)
    assert [label.source for label in labels] == ["a.tif", "b.tif"]
    assert "labels/c.png has the value 7" in rejection.reason


NOISE = np.random.default_rng(5).integers(0, 256, (30, 40)).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.png", MASK[:, :39], "39 x 30 pixels, and a.tif is 40 x 30"),
        ("a.png", np.vstack([MASK, MASK]), "40 x 60 pixels, and a.tif is 40 x 30"),
        ("a.json", make_labelme(height=31), "40 x 31 pixels"),
        ("a.png", NOISE, "not a mask"),
        ("a.jpg", MASK, "JPEG"),
        ("a.tif", MASK * 0.7, "not integers"),
        ("z.png", MASK, "belongs to no"),
        ("run1.png", MASK, "which frame"),
        ("run1.zip", [make_roi()], "which frame"),
        ("run1/50.png", MASK, "frame 50, .* 0 to 49"),
        ("run1.tif", np.array([MASK] * 5), "5 masks, .* 50 frame"),
        ("a.roi", make_roi(ROI_TYPE.POINT), "no area"),
        ("a.roi", make_roi(points=np.add(VERTICES, 100)), "covers a pixel"),
        ("a.json", make_labelme(("x", "line", VERTICES[:2])), "Outline the particle"),
        ("a.json", make_labelme(("x", "polygon", [[np.nan, 1]] * 3)), "not a number"),
        ("a.json", make_labelme(image="b.tif"), "named after a.tif, but was drawn on b.tif"),
        ("a.json", make_labelme(image="raw/b.tif"), "named after a.tif, but was drawn on b.tif"),
        ("a.json", "{", "cannot be read"),
        ("a.json", {"other": 1}, "neither LabelMe nor COCO"),
        ("a.zip", "no archive", "cannot be read"),
        ("all.json", make_coco([], "a.tif"), "box but no outline"),
        ("a.csv", "segment,grade\n1.5,none", "row 2: the segment is 1.5"),
    ],
)
def test_an_invalid_label_rejects_only_its_file(name, content, reason, read_files):
    label, rejection = read_files({name: content, "c.png": MASK})
    assert (label.source, rejection.file) == ("c.tif", f"labels/{name}")
    assert re.search(reason, rejection.reason)


def test_labels_are_assigned_to_their_frames(read_files):
    stack = np.zeros((9, 30, 40), np.uint8)
    stack[4] = MASK
    rois = [
        make_roi(position=2, name="p"),
        make_roi(t=3, z=0, name="t"),
        make_roi(name="0006-0010-0020"),
    ]
    files = {
        "run1/000037.png": MASK,
        "seq 1.5/f2.png": MASK,
        "run1.zip": rois,
        "seq 1.5.tif": stack,
        "1450°C/a.png": MASK,
    }
    assert {(label.source, label.frame) for label in read_files(files)} == {
        *(("run1.avi", frame) for frame in (37, 2, 3, 5)),
        ("seq 1.5", 1),
        ("seq 1.5", 4),
        ("1450°C/a.TIF", None),
    }


def test_an_index_that_is_another_frames_file_stem_is_rejected(read_files):
    targets = {"seq": Target(30, 40, 9, [f"seq/{index:04}.png" for index in range(1, 10)])}
    (rejection,) = read_files({"seq/0004.png": MASK}, targets=targets)
    assert "00004.png for the former, or 00003.png" in rejection.reason
    assert read_files({"seq/00003.png": MASK}, targets=targets)[0].frame == 3


@pytest.mark.parametrize(
    ("name", "content", "rejected"),
    [
        ("f.png", MASK, ["f.tif"]),
        ("two/f.json", make_labelme(("x", "polygon", VERTICES), image="f.tif"), []),
        ("all.json", make_coco([np.ravel(VERTICES).tolist()], "two/f.tif"), []),
        ("all.json", make_coco([np.ravel(VERTICES).tolist()], "three/f.tif"), []),
        ("g.json", make_labelme(("x", "polygon", VERTICES), image="three/f.tif"), []),
    ],
)
def test_a_missing_image_does_not_match_another_directory(name, content, rejected, read_files):
    targets = dict.fromkeys(["one/f.tif", "two/g.tif"], Target(30, 40, None))
    (rejection,) = read_files({name: content}, targets=targets, rejected=rejected)
    assert isinstance(rejection, LabelRejection)


def test_an_image_path_may_omit_the_directory_of_a_unique_name(read_files):
    targets = dict.fromkeys(["one/f.tif", "two/g.tif"], Target(30, 40, None))
    labels = read_files(
        {"all.json": make_coco([np.ravel(VERTICES).tolist()], "f.png", "./G.tif")}, targets=targets
    )
    assert [label.source for label in labels] == ["one/f.tif", "two/g.tif"]


def test_a_table_of_diameters_may_skip_frames(tmp_path):
    (path := tmp_path / "x").write_text("Slice,Diameter (µm),Area\n1,400,9\n2,,\n3,390,", "utf-8")
    assert [tuple(row.values()) for row in read_diameters(path, "a.csv", 3)] == [(0, 400), (2, 390)]
    path.write_text("Slice,Area\n1,400")
    with pytest.raises(BadFileError, match="no size with a unit"):
        read_diameters(path, "a.csv", 3)


def test_two_labels_for_one_image_must_be_equal(read_files):
    assert [type(item) for item in read_files({"a.png": MASK, "a.roi": make_roi()})] == [Label]
    rejections = read_files({"a.png": np.roll(MASK, 1), "a.roi": make_roi()})
    assert [rejection.file for rejection in rejections] == ["labels/a.png", "labels/a.roi"]


def test_shape_names_map_to_phases(read_files, tmp_path):
    background = ("martensite", "rectangle", [[0, 0], [40, 20]])
    files = {
        "a.json": make_labelme(background, ("Bainite ", "polygon", VERTICES)),
        "a.png": NOISE,
        "b.zip": [make_roi(name="bainite-1")],
        "c.json": make_labelme(("bainte", "polygon", VERTICES), image="c.tif"),
    }
    first, second, rejection = read_files(files, PHASES)
    assert np.array_equal(first.mask, np.vstack([MASK[:20], np.full((10, 40), 255)]))
    assert np.array_equal(second.mask, np.where(MASK, 1, 255))
    assert "Rename it to `bainite`" in rejection.reason
    assert read_class_names({"labels/a.json": tmp_path / "a.json"}) == ["bainite", "martensite"]


def test_missing_coco_images_do_not_reject_the_others(read_files):
    results = read_files(
        {"all.json": make_coco([np.ravel(VERTICES).tolist()], "b.tif", "y.tif", "z.tif")}
    )
    assert [type(item) for item in results] == [Label, LabelRejection]
    assert "y.tif" in results[1].reason


def test_a_fitted_spline_is_interpolated_between_its_knots(read_files):
    angles = np.linspace(0, 2 * np.pi, 6, endpoint=False)
    roi = make_roi(points=np.column_stack([20 + 13 * np.cos(angles), 15 + 13 * np.sin(angles)]))
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    assert read_files({"a.roi": roi})[0].mask.sum() == pytest.approx(np.pi * 13**2, rel=0.02)


def test_a_grade_table_skips_ungraded_segments(read_files):
    table = "Segment;Grade\n3;Small \n4;\n12;none\n"
    assert read_files({"a.csv": table}, PHASES) == [
        Grades("labels/a.csv", "a.tif", {3: "small", 12: "none"}, {})
    ]


def read_real_mask(shared_data, name, target, phases=None):
    files = {f"labels/{name}": shared_data / "formats" / "labels" / name}
    (label,) = read_labels(files, {f"{name.partition('.')[0]}.jpg": target}, phases, None)
    return label.mask


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("polygon.roi", (65, 49, 174, 138)),
        ("freehand.roi", (95, 11, 181, 66)),
        ("rectangle.roi", (43, 19, 86, 55)),
        ("oval.roi", (97, 58, 131, 95)),
        ("polyline.roi", (61, 29, 146, 99)),
    ],
)
def test_real_rois_have_their_stored_bounds(name, bounds, shared_data):
    mask = read_real_mask(shared_data, name, Target(200, 250, None))
    assert Image.fromarray(mask).getbbox() == pytest.approx(bounds, abs=1)


def test_real_shapes_with_holes_and_parts(shared_data):
    target = Target(450, 560, None)
    assert (
        read_real_mask(shared_data, "composite-rect-in-rect.roi", target).sum() == 61 * 42 - 31 * 18
    )
    assert read_real_mask(shared_data, "two_rois.zip", target).any()
    names = read_class_names({"labels/p.json": shared_data / "formats/labels/primitives.json"})
    assert len(names) == 7
    assert set(np.unique(read_real_mask(shared_data, "primitives.json", target, names))) == {
        *range(7),
        255,
    }


def make_point_roi(points, positions=None, **position):
    point_roi = make_roi(ROI_TYPE.POINT, points, **position)
    if positions:
        point_roi.counters = np.zeros(len(points), np.uint8)
        point_roi.counter_positions = np.array(positions, np.uint32)
    return point_roi


def make_point_json(*points, name="particle"):
    return make_labelme(*((name, "point", [point]) for point in points), image="000007.png")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run1/000007.json", make_point_json([20.5, 9.5])),
        ("run1/000007.json", make_point_json([20.5, 9.5], [21, 10])),
        ("run1/000007.roi", make_point_roi([[20, 9]])),
        ("run1.zip", [make_point_roi([[20, 9]], position=7)]),
        ("run1.roi", make_point_roi([[20, 9]], positions=[8])),
    ],
)
def test_a_point_on_a_frame_is_a_point_label_and_no_mask(read_files, name, content):
    assert read_files({name: content}) == [PointLabel(f"labels/{name}", "run1.avi", 7, 20.5, 9.5)]


def test_a_multi_point_roi_labels_one_frame_per_point(read_files):
    points = read_files({"run1.roi": make_point_roi([[20, 9], [3, 4]], positions=[1, 31])})
    assert [(point.frame, point.x_px) for point in points] == [(0, 20.5), (30, 3.5)]


def test_a_point_inside_an_outline_leaves_the_mask_unchanged(read_files):
    document = make_labelme(
        ("p", "polygon", VERTICES), ("p", "point", [[11, 6]]), image="000007.png"
    )
    label, point = read_files({"run1/000007.json": document})
    assert np.array_equal(label.mask, MASK)
    assert (point.x_px, point.y_px) == (11, 6)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"run1/7.json": make_point_json([20, 9], [3, 25])}, "2 points on frame 7 of run1.avi"),
        ({"run1/7.json": make_point_json([45, 9])}, "x = 45, y = 9 is outside run1.avi"),
        ({"run1/7.json": make_point_json([5, 9], name="Background")}, "can only select"),
        ({"run1/7.json": make_point_json([2, 2]), "run1/7.png": MASK}, "on the background of"),
        ({"run1.roi": make_point_roi([[20, 9]])}, "does not say which frame"),
        ({"a.json": make_labelme(("p", "point", [[20, 9]]))}, "Outline the particle"),
    ],
)
def test_an_invalid_point_is_rejected_with_its_reason(read_files, contents, message):
    items = read_files(contents)
    assert message in items[-1].reason
    assert not any(isinstance(item, PointLabel) for item in items)
