"""Format numbers and names for display. None is shown as a dash."""

import math
import re
from collections.abc import Iterable, Sequence

DASH = "–"
PIXEL_SIZE_ORIGINS = {
    "settings": "given",
    "tags": "file's tags",
    "scale_bar": "scale bar",
    "none": "",
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_number(value: float | None, digits: int = 3) -> str:
    """Show at least `digits` significant digits, with a power of ten if very large or small."""
    if value is None or not math.isfinite(value):
        return DASH
    scientific = f"{value:.{digits - 1}e}"
    if exponent := compute_exponent(float(scientific)):
        return f"{format_number(value / 10**exponent, digits)} × {format_power_of_ten(exponent)}"
    decimals = max(digits - 1 - int(scientific.partition("e")[2]), 0) if value else 0
    return f"{value:.{decimals}f}".replace("-", "−")


def compute_exponent(value: float) -> int:
    """Return the decimal exponent to factor out of `value`, or 0 if it is legible without one."""
    is_legible = value == 0 or 1e-3 <= abs(value) < 1e6
    return 0 if is_legible else math.floor(math.log10(abs(value)))


def format_power_of_ten(exponent: int) -> str:
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def _format_distinct(values: Sequence[float], exponent: int = 0) -> list[str]:
    """Show `values` / 10^`exponent` with three digits, or four if two would look equal."""
    digits = 3 if len(set(map(format_number, values))) == len(values) else 4
    return [format_number(value / 10**exponent, digits) for value in values]


def describe_interval(value: float | None, low: float | None, high: float | None, unit: str) -> str:
    """Return a phrase such as `250 kJ/mol (95% interval 241 to 259)`."""
    if value is None or low is None or high is None:
        return f"{format_number(value)} {unit} (no interval)"
    value_text, low_text, high_text = _format_distinct((value, low, high))
    return f"{value_text} {unit} (95% interval {low_text} to {high_text})"


def format_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Return a table cell such as `3.20 (3.11–3.29) × 10⁻¹⁰`."""
    if value is None or low is None or high is None:
        return format_number(value)
    exponent = compute_exponent(value)
    value_text, low_text, high_text = _format_distinct((value, low, high), exponent)
    text = f"{value_text} ({low_text}{DASH if low >= 0 else ' to '}{high_text})"
    return f"{text} × {format_power_of_ten(exponent)}" if exponent else text


def format_range(values: Sequence[float]) -> str:
    """Return `minimum to maximum`, or one number if both round to the same text."""
    return " to ".join(dict.fromkeys([format_number(min(values)), format_number(max(values))]))


def format_percent(fraction: float | None, sign: str = "") -> str:
    """Return `fraction` as a percentage. With `sign="+"`, a positive value shows its sign."""
    if fraction is None or not math.isfinite(fraction):
        return DASH
    return f"{100 * fraction:{sign}z.1f}%".replace("-", "−")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], max_count: int = 5) -> str:
    """Return text such as `a, b and c`, or `a, b and 7 more`."""
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def remove_flags(notes: str | None, flags: Iterable[str]) -> str:
    """Return a source's `notes` without the `flags` that they contain."""
    notes = notes or ""
    for flag in flags:
        notes = notes.replace(flag, "", 1)
    return " ".join(notes.split())


def lowercase_initial(text: str) -> str:
    return text[:1].lower() + text[1:]


def sanitize_xml_text(text: str) -> str:
    """Replace the characters that XML forbids even when they are escaped."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
