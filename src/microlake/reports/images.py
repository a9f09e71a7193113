"""The images that a report or an exported video shows."""

from dataclasses import dataclass, field

from microlake.arrays import Floats, GreyImage, PhaseMap


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """A still or a frame at full size, with its detections."""

    source: str
    frame: int | None
    image: GreyImage
    # Each is (points, 2), as x and y. The centre of pixel [r, c] is (c + 0.5, r + 0.5).
    outlines: list[Floats] = field(default_factory=list)
    phase_map: PhaseMap | None = None
    # Rectangles, as top, left, bottom, right.
    excluded_boxes: list[tuple[int, int, int, int]] = field(default_factory=list)
    # Where the tracker found a second path that scores about as well as the chosen one.
    alternative_outlines: list[Floats] = field(default_factory=list)
