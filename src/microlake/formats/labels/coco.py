"""Read COCO JSON files with polygon or run-length encoded (RLE) segmentations."""

from collections import defaultdict
from typing import Any

import numpy as np

from microlake.arrays import Mask
from microlake.formats.labels.annotations import Annotation, Shape, make_polygon_shape
from microlake.formats.limits import check_pixel_count


def read_coco(document: dict[str, Any]) -> list[Annotation]:
    """Skip images without annotations: tools list every image, so these are unlabelled."""
    names = {category["id"]: str(category["name"]) for category in document["categories"]}
    shapes_by_image: dict[object, list[Shape]] = defaultdict(list)
    for record in document["annotations"]:
        shapes_by_image[record["image_id"]] += _parse_shapes(names[record["category_id"]], record)
    images = {image["id"]: image for image in document["images"]}
    return [
        Annotation(shapes, str(image["file_name"]), (int(image["height"]), int(image["width"])))
        for image, shapes in ((images[key], shapes) for key, shapes in shapes_by_image.items())
    ]


def _parse_shapes(name: str, record: dict[str, Any]) -> list[Shape]:
    segmentation = record.get("segmentation")
    if not segmentation:
        raise ValueError(f"annotation {record.get('id')} has a box but no outline")
    if isinstance(segmentation, dict):
        return [_make_rle_shape(name, segmentation["counts"], *segmentation["size"])]
    return [make_polygon_shape(name, [np.array(xy, float).reshape(-1, 2)]) for xy in segmentation]


def _make_rle_shape(name: str, counts: str | list[int], height: int, width: int) -> Shape:
    """The runs in `counts` are column-major, and alternate between outside and inside."""
    check_pixel_count("A COCO mask", height, width)
    lengths = _decompress_counts(counts) if isinstance(counts, str) else counts
    if sum(lengths) != height * width or min(lengths) < 0:
        raise ValueError(f"its run lengths are negative or do not sum to {width} x {height}")

    def rasterize_runs(size: tuple[int, int]) -> Mask:
        if size != (height, width):
            raise ValueError(f"a {width} x {height} mask is on a {size[1]} x {size[0]} image")
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T

    return Shape(name, rasterize_runs)


def _decompress_counts(counts: str) -> list[int]:
    """Decode 5 data bits and a continuation bit per character. From index 3, runs are deltas.

    pycocotools 2.0.11 does not expose the run lengths for validation, and returns uninitialized
    memory if their sum is too small.
    """
    lengths: list[int] = []
    value = shift = 0
    for code in (ord(character) - ord("0") for character in counts):
        value |= (code & 0x1F) << shift
        shift += 5
        if shift > 64:
            raise ValueError("one of its run lengths exceeds 64 bits")
        if not code & 0x20:
            value -= 1 << shift if code & 0x10 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
