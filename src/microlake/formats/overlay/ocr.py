"""Text detection and recognition. No other module imports the OCR library."""

import logging
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from microlake.formats.media.boxes import Box, Uint8Image

_MAX_DETECTION_SIDE_PX = 1280
# A recognition with a lower mean character probability counts as no text.
_MIN_CONFIDENCE = 0.75
_ENGINE_LOCK = threading.Lock()
_IS_LOG_MUTED = ContextVar("is_ocr_log_muted", default=False)


def detect_text(image: Uint8Image) -> list[Box]:
    """Return the bounding box of each line of text in `image`."""
    height, width = image.shape
    # The detector rounds both sides to multiples of 32; padding keeps the glyphs undistorted.
    padded = np.pad(image, ((0, -height % 32), (0, -width % 32)), "edge")
    polygons = getattr(_run_engine(padded, is_detector=True), "boxes", None)
    boxes = []
    for polygon in () if polygons is None else polygons:
        left, top, right, bottom = map(int, (*polygon.min(axis=0), *polygon.max(axis=0)))
        boxes.append(Box(top, left, min(bottom + 1, height), min(right + 1, width)))
    return [box for box in boxes if box.height > 0 and box.width > 0]


def recognize_text(line: Uint8Image) -> str:
    """Return the text in the image of one `line`, or "" if the confidence is low."""
    result = _run_engine(np.ascontiguousarray(line), is_detector=False)
    texts = getattr(result, "txts", None)
    return str(texts[0]) if texts and result.scores[0] >= _MIN_CONFIDENCE else ""


def _run_engine(image: Uint8Image, is_detector: bool) -> Any:
    with _IS_LOG_MUTED.set(True):
        with _ENGINE_LOCK:
            engine = _create_engine(is_detector)
        return engine(image)


@cache
def _create_engine(is_detector: bool) -> Callable[[Uint8Image], object]:
    """Create one engine per stage, since selecting the stage per call is not thread-safe."""
    from rapidocr import RapidOCR

    # RapidOCR logs a warning for each blank image. Mute only our calls, and keep its log level.
    logger = logging.getLogger("RapidOCR")
    logger.addFilter(lambda _: not _IS_LOG_MUTED.get())
    # With explicit paths to the models in its wheel, the library never attempts a download.
    models = files("rapidocr") / "models"
    return RapidOCR(
        params={
            "Global.log_level": logging.getLevelName(logger.level),
            "Global.use_det": is_detector,
            "Global.use_cls": False,
            "Global.use_rec": not is_detector,
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
            "Det.limit_type": "max",
            "Det.limit_side_len": _MAX_DETECTION_SIDE_PX,
            "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
            # The minimum width. The default of 320 doubles the cost of a short line.
            "Rec.rec_img_shape": [3, 48, 48],
            # The inputs are small, so callers process several in parallel instead.
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        }
    )
