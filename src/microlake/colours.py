"""Colours that colour-blind readers can distinguish: Okabe and Ito's set."""

# Phase i is drawn in PALETTE[i % len(PALETTE)], in maps and reports alike.
PALETTE = (
    "#0072B2",  # blue
    "#E69F00",  # orange
    "#009E73",  # bluish green
    "#CC79A7",  # reddish purple
    "#56B4E9",  # sky blue
    "#D55E00",  # vermilion
    "#F0E442",  # yellow
    "#000000",
)
# Excluded and unlabelled areas.
EXCLUDED_COLOUR = "#999999"


def parse_rgb(colour: str) -> tuple[int, int, int]:
    """Return red, green and blue (0 to 255) of `colour`, written as #RRGGBB."""
    red, green, blue = bytes.fromhex(colour[1:])
    return red, green, blue
