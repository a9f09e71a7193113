"""Map the pixel values of masks and the names of shapes to a study's class indices."""

import difflib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from microlake.arrays import UNLABELLED, PhaseMap
from microlake.errors import BadFileError, UsageError
from microlake.formats.labels.annotations import Annotation
from microlake.formats.labels.mask_files import TRANSPARENT, Raster
from microlake.formats.labels.masks import decode_mask

# Masks with the names of their files.
type NamedMasks = Sequence[tuple[str, Raster]]
# An example file, the ambiguous pixel values, and the class names to suggest for them.
type Ambiguity = tuple[str, list[int], Sequence[str]]

_PARTICLE_CLASSES = ("background", "particle")
_UNLABELLED_NAMES = ("unlabelled", "unlabeled", "ignore", "__ignore__", "excluded")
_ILASTIK_FILE_NAME = re.compile(r"_Simple[ _]Segmentation\.\w+$", re.IGNORECASE)
_GREY_TO_RGB = 0x010101


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


def is_class_name(name: str) -> bool:
    return normalize_name(name) not in (*_UNLABELLED_NAMES, "_background_")


class ClassMapping:
    """`phases` is None in a particle study, where 1 is particle and 0 is background."""

    def __init__(self, phases: Sequence[str] | None, mask_values: Mapping[int, str] | None) -> None:
        self._is_binary = phases is None
        self._classes = tuple(_PARTICLE_CLASSES if phases is None else phases)
        # The class of transparent pixels and of pixels outside all shapes.
        self._fill_index = 0 if self._is_binary else UNLABELLED
        self._index_by_name = dict.fromkeys(_UNLABELLED_NAMES, UNLABELLED)
        self._index_by_name |= {_make_key(name): index for index, name in enumerate(self._classes)}
        self._index_by_value = {}
        for value, name in (mask_values or {}).items():
            if _make_key(name) not in self._index_by_name:
                raise UsageError(
                    f"mask_values maps {value} to the unknown class `{name}`. Use one of: "
                    f"{', '.join(self._classes)}, unlabelled."
                )
            self._index_by_value[value] = self._index_by_name[_make_key(name)]

    def map_shapes(self, annotation: Annotation, size: tuple[int, int], file: str) -> PhaseMap:
        """Rasterize `annotation` into class indices of `size` (rows, columns)."""
        class_map, has_coverage = np.full(size, self._fill_index, np.uint8), False
        for shape in annotation.shapes:
            if shape.is_stroke and self._is_binary:
                raise BadFileError(
                    f"In {file}, `{shape.name}` is a point or a line. Outline the particle instead."
                )
            mask = shape.rasterize(size)
            class_map[mask] = self._map_name(shape.name, file)
            has_coverage = has_coverage or bool(mask.any())
        if annotation.shapes and not has_coverage:
            raise BadFileError(
                f"No outline in {file} covers a pixel of its image ({size[1]} x {size[0]}). "
                "Annotate the image at its original size."
            )
        return class_map

    def _map_name(self, name: str, file: str) -> int:
        key = _make_key(name)
        # ImageJ numbers ROIs of the same name: bainite-1, bainite-2.
        for spelling in (key, re.sub(r"(\s*\d+)+$", "", key), normalize_name(name)):
            if spelling in self._index_by_name:
                return self._index_by_name[spelling]
        if self._is_binary:
            return 1
        if normalize_name(name) in ("background", "_background_"):
            return UNLABELLED
        matches = difflib.get_close_matches(key, self._classes, 1)
        raise BadFileError(
            f"{file} has a shape called `{name}`, which is none of the phases "
            f"({', '.join(self._classes)}). Rename it{f' to `{matches[0]}`' if matches else ''}, "
            "or add it to `phases` in study.yaml."
        )

    def map_raster(self, raster: Raster, file: str) -> PhaseMap:
        """Replace each pixel value of `raster` with its class index."""
        class_indices = [self._map_value(value, raster) for value in raster.values]
        if None in class_indices:
            value_text = _format_value(raster.values[class_indices.index(None)], raster.is_rgb)
            raise BadFileError(
                f"{file} has the value {value_text}, which maps to none of the classes "
                f"({', '.join(self._classes)}). Correct the mask, or add the value to "
                "`mask_values` in study.yaml."
            )
        return np.take(np.array(class_indices, np.uint8), decode_mask(raster.index_png))

    def _map_value(self, value: int, raster: Raster) -> int | None:
        if value == TRANSPARENT:
            return self._fill_index
        if self._index_by_value:
            return self._map_configured_value(value, raster.is_rgb)
        if value == -1:
            return UNLABELLED
        if self._is_binary:
            # A shape on a transparent layer may be black.
            return int(value != 0 or raster.values == (TRANSPARENT, 0))
        is_index = 0 <= value < len(self._classes) or value == UNLABELLED
        return value if is_index and not raster.is_rgb else None

    def _map_configured_value(self, value: int, is_rgb: bool) -> int | None:
        """Look up `value` in `mask_values`, where a grey may be written as 0xRRGGBB or a level."""
        rgb = value if is_rgb else value * _GREY_TO_RGB
        for key in (rgb, rgb // _GREY_TO_RGB) if rgb % _GREY_TO_RGB == 0 else (rgb,):
            if key in self._index_by_value:
                return self._index_by_value[key]
        is_void = value == -1 or (value == UNLABELLED and not is_rgb and not self._is_binary)
        return UNLABELLED if is_void else None

    def validate_convention(self, masks: NamedMasks) -> None:
        """Raise UsageError if the pixel values of `masks` also fit another convention."""
        if self._index_by_value or not masks:
            return
        find_ambiguity = _find_particle_ambiguity if self._is_binary else self._find_phase_ambiguity
        if (ambiguity := find_ambiguity(masks)) is None:
            return
        file, values, names = ambiguity
        is_rgb = any(raster.is_rgb for _, raster in masks)
        keys = [_format_value(value, is_rgb) for value in values]
        names = [*names, *[names[-1] if self._is_binary else "unlabelled"] * len(values)]
        entries = [f"{key}: {_quote_name(name)}" for key, name in zip(keys, names, strict=False)]
        raise UsageError(
            f"The masks (such as {file}) use the values {', '.join(keys)}, whose classes are "
            f"ambiguous. Check this line and add it to study.yaml:\n"
            f"mask_values: {{{', '.join(entries)}}}"
        )

    def _find_phase_ambiguity(self, masks: NamedMasks) -> Ambiguity | None:
        values = _collect_values(masks)
        indices = [value for value in values if value != UNLABELLED]
        unmapped_files = [
            file
            for file, raster in masks
            if any(self._map_value(value, raster) is None for value in raster.values)
        ]
        if len(unmapped_files) * 2 >= len(masks):
            is_zero_unlabelled = len(indices) > len(self._classes) and values[0] == 0
            return unmapped_files[0], values, ("unlabelled",) * is_zero_unlabelled + self._classes
        is_one_based = len(indices) > 1 and indices[0] == 1
        is_ilastik = any(_ILASTIK_FILE_NAME.search(file) for file, _ in masks)
        if values == [0, 255] or is_one_based or is_ilastik:
            return masks[0][0], values, self._classes
        return None


def _find_particle_ambiguity(masks: NamedMasks) -> Ambiguity | None:
    first_file, values = masks[0][0], _collect_values(masks)
    if values == [0, 1, 2]:
        return first_file, values, ("unlabelled", "background", "particle")
    nonuniform = [(file, raster) for file, raster in masks if len(raster.values) > 1]
    for file, raster in nonuniform:
        if not {0, TRANSPARENT} & set(raster.values):
            # A value that fills the whole border is most likely the background.
            border_first = sorted(raster.values, key=lambda value: value != raster.border_value)
            return file, border_first, _PARTICLE_CLASSES
        if raster.values == (0, 1, 255):
            return file, [0, 1, 255], (*_PARTICLE_CLASSES, "unlabelled")
    if {raster.values for _, raster in nonuniform} == {(-1, 0)}:
        return first_file, [0, -1], _PARTICLE_CLASSES
    border_values = {raster.border_value for _, raster in nonuniform}
    if border_values and border_values.isdisjoint({None, 0, -1, TRANSPARENT}):
        return first_file, values[::-1], _PARTICLE_CLASSES
    return None


def _make_key(name: str) -> str:
    return " ".join(re.findall(r"[^-_.\s]+", normalize_name(unicodedata.normalize("NFKC", name))))


def _collect_values(masks: NamedMasks) -> list[int]:
    """Return the distinct values of `masks`. Grey levels become 0xRRGGBB if any mask is RGB."""
    grey_factor = _GREY_TO_RGB if any(raster.is_rgb for _, raster in masks) else 1
    values: set[int] = set()
    for _, raster in masks:
        factor = 1 if raster.is_rgb else grey_factor
        values |= {value * factor for value in raster.values if value not in (-1, TRANSPARENT)}
    return sorted(values)


def _format_value(value: int, is_rgb: bool) -> str:
    return f"0x{value:06X}" if is_rgb else str(value)


def _quote_name(name: str) -> str:
    return name if name.isalpha() else json.dumps(name, ensure_ascii=False)
