"""The flags that the checks of all releases share. Each states a cause and its remedy."""

from microlake.arrays import Floats

_PIXEL_SIZE_MARGIN = 1.1

BLANK_FLAG = (
    "The field is nearly blank, as if unetched. Check the etch and the exposure, and image it "
    "again."
)
FOCUS_FLAG = (
    "The field seems out of focus: it has far less detail than any training field. Image it "
    "again in focus, at the training magnification."
)
MATERIAL_FLAG = (
    "All or part of the field is unlike the training data: it may be another material or etch. "
    "Label it if it shows this study's phases. Otherwise use `ignore` or `exclude`."
)


def check_pixel_size(pixel_size_um: float | None, training_range_um: Floats) -> str | None:
    """`training_range_um` is the minimum and the maximum, or empty if no size is known."""
    if not pixel_size_um or not len(training_range_um):
        return None
    min_um, max_um = training_range_um
    if min_um / _PIXEL_SIZE_MARGIN <= pixel_size_um <= max_um * _PIXEL_SIZE_MARGIN:
        return None
    training_range = f"{min_um:.3g}" if min_um == max_um else f"{min_um:.3g} to {max_um:.3g}"
    return (
        f"The magnification is outside the range trained on: {pixel_size_um:.3g} µm per pixel "
        f"against {training_range}. Check `pixel_size_um`, or label a field at this magnification."
    )


def describe_magnification(factor: float, is_blurred: bool) -> str:
    alternative = ", or the field is out of focus" if is_blurred else ""
    return (
        f"The magnification seems to be {factor:.2g} times that of the training fields"
        f"{alternative}. Give `pixel_size_um` for all fields, or image this one again like the "
        "training fields. If it was imaged like them, label it too."
    )


def describe_suspect_area(fraction: float) -> str:
    return (
        f"{fraction:.0%} of the field may be resin, a stain or out of focus, and is still "
        "measured. If it is no phase, cover it with `ignore`. Otherwise label it."
    )


def describe_excluded_majority(fraction: float) -> str:
    return (
        f"{fraction:.0%} of the field is excluded as no phase, which leaves too little to rely on. "
        "Image another field, or label the excluded area if it is a phase."
    )
