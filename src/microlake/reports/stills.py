"""The gallery of a study's still images."""

from microlake.colours import EXCLUDED_COLOUR
from microlake.reports.blocks import Block, Gallery, Text
from microlake.reports.content import ReportContent
from microlake.reports.tables import get_status
from microlake.reports.thumbnails import build_thumbnail


def build_gallery(
    content: ReportContent, captions: dict[str, str], legend: dict[str, str]
) -> list[Block]:
    """Show each image with its status and notes. `captions` is keyed by source."""
    results = {row["source"]: row for row in content.tables["results"].to_dicts()}
    thumbnails = []
    for image in content.images:
        result = results[image.source]
        status = get_status(result).title()
        parts = [f"{captions[image.source]}.", status and f"{status}.", result["notes"]]
        caption = " ".join(filter(None, parts))
        thumbnails.append(build_thumbnail(image, result, image.source, caption))
    if any(thumbnail.excluded_boxes or thumbnail.has_artefacts for thumbnail in thumbnails):
        legend = legend | {"excluded (hatched)": EXCLUDED_COLOUR}
    blocks: list[Block] = [Gallery(thumbnails, legend)] if thumbnails else []
    if 0 < len(thumbnails) < len(results):
        text = f"{len(thumbnails)} of {len(results):,} images are shown, flagged ones first."
        blocks.insert(0, Text(f"{text} The folder maps/ has the map of every image."))
    return blocks
