"""Find the source and frame that a label file refers to."""

import re
from collections.abc import Iterable, Mapping, Sequence

from microlake.errors import BadFileError
from microlake.formats.paths import PathIndex, get_base_name, normalize_path
from microlake.formats.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES, get_suffix, strip_suffix

# The words that ilastik and users append to an image's stem when they save its label.
_MASK_WORDS = "simple[ _]segmentation|segmentation|probabilities|labels?|masks?|seg|gt"
_LABEL_POSTFIX = re.compile(rf"[-_ .]({_MASK_WORDS}|rois?|roiset)$")
# An image's stem, either followed by such a word or in a directory of that name.
_MASK_PATH = re.compile(rf"(?:.*/)?(?:([^/]+?)[-_ .](?:{_MASK_WORDS})|(?:{_MASK_WORDS})/([^/]+))")


class SourceMatcher:
    def __init__(self, sources: Mapping[str, Sequence[str]]) -> None:
        """`sources` maps each source to its frame files in order, if it is a sequence.

        It must include rejected sources, or their labels could match a file of the same name.
        """
        self._index = PathIndex(sources, strip_media_suffix)
        self._frame_by_stem = {
            (source, get_base_name(strip_suffix(file))): frame
            for source, files in sources.items()
            for frame, file in enumerate(files)
        }

    def match_file_name(self, file: str) -> tuple[str, int | None] | None:
        """Return the source and frame of labels/<source>.ext or labels/<source>/<frame>.ext."""
        path = _get_label_stem(file)
        bare_path = _LABEL_POSTFIX.sub("", path)
        if sources := self._index.find_by_path(path) or self._index.find_by_path(bare_path):
            return _require_unique(file, sources), None
        directory, _, stem = bare_path.rpartition("/")
        if sources := self._index.find_by_path(directory):
            source = _require_unique(file, sources)
            return source, self._find_frame(file, source, stem)
        # A label directly under labels/ may omit its image's directory.
        sources = self._index.find_by_name(path) or self._index.find_by_name(bare_path)
        return (_require_unique(file, sources), None) if sources else None

    def match_image_path(self, file: str, image_path: str) -> str | None:
        """Return the source of the `image_path` stored in `file`. Its extension may differ."""
        directory, _, stem = _get_label_stem(file).rpartition("/")
        image_stem = strip_media_suffix(image_path)
        # A label that mirrors a missing image's path must not match one in another directory.
        is_mirrored = bool(directory) and stem == get_base_name(image_stem)
        for base_directory in [directory] if is_mirrored else [directory, ""]:
            for path in (image_path, image_stem):
                if sources := self._index.find_by_suffix(path, base_directory):
                    return _require_unique(file, sources)
        sources = self._index.find_by_name(image_stem)
        return sources[0] if len(sources) == 1 and not is_mirrored else None

    def _find_frame(self, file: str, source: str, stem: str) -> int | None:
        """Return the frame whose index is `stem`, or whose file has that stem."""
        file_frame = self._frame_by_stem.get((source, stem))
        if not stem.isdecimal():
            return file_frame
        if file_frame not in (None, int(stem)):
            raise BadFileError(
                f"{file} could mean frame {int(stem)}, counted from 0, or the file {stem} of "
                f"{source}, which is frame {file_frame}. Name it 0{stem}{get_suffix(file)} for the "
                f"former, or {file_frame:0{len(stem) + 1}}{get_suffix(file)} for the latter."
            )
        return int(stem)


def find_stray_masks(names: Iterable[str]) -> set[str]:
    """Return the stills named like another's mask, such as a_mask.png or masks/a.png for a.tif."""
    stills = {name: strip_suffix(name) for name in names if get_suffix(name) in IMAGE_SUFFIXES}
    matches = {name: _MASK_PATH.fullmatch(normalize_path(path)) for name, path in stills.items()}
    stems = {get_base_name(path) for name, path in stills.items() if not matches[name]}
    return {name for name, match in matches.items() if match and (match[1] or match[2]) in stems}


def strip_media_suffix(name: str) -> str:
    """Remove only a still's or video's extension: a sequence's directory name may contain a dot."""
    return strip_suffix(name) if get_suffix(name) in IMAGE_SUFFIXES | VIDEO_SUFFIXES else name


def _get_label_stem(file: str) -> str:
    """Return the normalized path of `file` relative to labels/, without its extension."""
    return normalize_path(strip_suffix(file.partition("/")[2]))


def _require_unique(file: str, sources: Sequence[str]) -> str:
    if len(sources) > 1:
        raise BadFileError(
            f"{file} could belong to any of {', '.join(sorted(sources))}. Give it the full name "
            f"of its image, as in labels/{min(sources)}{get_suffix(file)}."
        )
    return sources[0]
