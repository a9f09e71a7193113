"""Read and write LabelMe JSON files."""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngImageFile

from microlake.arrays import UNLABELLED, Floats, Mask, PhaseMap
from microlake.formats.labels import annotations
from microlake.formats.labels.annotations import Annotation, Shape
from microlake.formats.labels.masks import encode_mask
from microlake.formats.limits import check_pixel_count

# The width that LabelMe's own export gives to lines and points.
_STROKE_WIDTH_PX = 10
# Polygon simplification tolerance. It leaves few enough vertices for manual editing.
_TOLERANCE_PX = 0.7
_MIN_REGION_AREA_PX = 4


def read_labelme(document: dict[str, Any]) -> Annotation:
    height, width = document.get("imageHeight"), document.get("imageWidth")
    return Annotation(
        [_parse_shape(record) for record in document["shapes"]],
        image_path=str(document.get("imagePath") or "") or None,
        size=(int(height), int(width)) if height and width else None,
    )


def write_labelme(path: Path, image_name: str, phase_map: PhaseMap, phases: Sequence[str]) -> None:
    """Write one polygon per region, largest first, because LabelMe polygons have no holes."""
    regions = sorted(_trace_regions(phase_map), key=lambda region: -region[0])
    shapes = [
        _build_record(index, phases, "polygon", points.round(2).tolist())
        for _, index, points in regions
    ]
    # Embed the image: `imagePath` no longer resolves once the draft is moved to labels/.
    image_path = path.parent / image_name
    encoded = base64.b64encode(image_path.read_bytes()).decode() if image_path.is_file() else None
    _write_document(path, shapes, phase_map, imagePath=image_name, imageData=encoded)


def write_labelme_masks(path: Path, class_map: PhaseMap, classes: Sequence[str]) -> None:
    """Write one mask shape per class. That is exact, and does not depend on `mask_values`."""
    corners = [[0, 0], [class_map.shape[1] - 1, class_map.shape[0] - 1]]
    shapes = [
        _build_record(index, classes, "mask", corners)
        | {"mask": base64.b64encode(encode_mask(class_map == index)).decode()}
        for index in map(int, np.unique(class_map))
    ]
    _write_document(path, shapes, class_map, imagePath="", imageData=None)


def _build_record(
    index: int, classes: Sequence[str], shape_type: str, points: Any
) -> dict[str, Any]:
    label = "unlabelled" if index == UNLABELLED else classes[index]
    defaults: dict[str, Any] = {"group_id": None, "description": "", "flags": {}}
    return {"label": label, "points": points, "shape_type": shape_type} | defaults


def _write_document(
    path: Path, shapes: list[Any], class_map: PhaseMap, **image: str | None
) -> None:
    size = {"imageHeight": class_map.shape[0], "imageWidth": class_map.shape[1]}
    document = {"version": "5.5.0", "flags": {}, "shapes": shapes, **image, **size}
    path.write_text(json.dumps(document), encoding="utf-8")


def _trace_regions(phase_map: PhaseMap) -> Iterator[tuple[float, int, Floats]]:
    """Yield each connected region's filled area in pixels, phase index and (n, 2) polygon."""
    import cv2

    for index in np.unique(phase_map).tolist():
        # Contours run through pixel centres. Upsampling by 4 moves them to the pixel edges.
        upsampled = (phase_map == index).view(np.uint8).repeat(4, axis=0).repeat(4, axis=1)
        contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for contour, (*_, parent) in zip(contours, hierarchy[0], strict=True):
            area_px = cv2.contourArea(contour) / 16
            if parent < 0 and area_px >= _MIN_REGION_AREA_PX:
                points = cv2.approxPolyDP(contour, 4 * _TOLERANCE_PX, closed=True)[:, 0]
                if len(points) >= 3:
                    yield area_px, index, np.rint((points + 0.5) / 4)


def _parse_shape(record: dict[str, Any]) -> Shape:
    name, shape_type = str(record["label"]), record.get("shape_type") or "polygon"
    if not record["label"]:
        raise ValueError("a shape has no label")
    points = np.array(record["points"], float).reshape(-1, 2)
    if shape_type in ("point", "points", "line", "linestrip"):
        is_line = shape_type.startswith("line")
        rasterizer = partial(_rasterize_stroke, points, is_line)
        return Shape(name, rasterizer, is_stroke=True, points=None if is_line else points)
    if shape_type == "mask":
        return Shape(name, partial(_rasterize_patch, record["mask"], *points[0].astype(int)))
    if shape_type == "circle":
        radius_px = np.hypot(*(points[1] - points[0]))
        points = annotations.make_ellipse(*(points[0] - radius_px), *(points[0] + radius_px))
    elif shape_type == "rectangle":
        points = annotations.make_rectangle(*points.min(axis=0), *points.max(axis=0))
    elif shape_type not in ("polygon", "oriented_rectangle", "rotation"):
        raise ValueError(f"the shape type `{shape_type}` is unknown")
    return annotations.make_polygon_shape(name, [points])


def _rasterize_stroke(points: Floats, is_line: bool, size: tuple[int, int]) -> Mask:
    canvas = Image.new("1", size[::-1])
    draw = ImageDraw.Draw(canvas)
    clipped_points = [(x, y) for x, y in np.clip(points, -max(size), 2 * max(size)).tolist()]
    if is_line and len(clipped_points) > 1:
        draw.line(clipped_points, fill=1, width=_STROKE_WIDTH_PX)
    else:
        for point in clipped_points:
            draw.circle(point, _STROKE_WIDTH_PX / 2, fill=1)
    return np.asarray(canvas.convert("L")) > 0


def _rasterize_patch(base64_png: str, left: int, top: int, size: tuple[int, int]) -> Mask:
    patch = PngImageFile(io.BytesIO(base64.b64decode(base64_png)))
    check_pixel_count("A LabelMe mask", patch.height, patch.width)
    canvas = Image.new("L", size[::-1])
    canvas.paste(patch.convert("L"), (left, top))
    return np.asarray(canvas) > 0
