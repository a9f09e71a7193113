"""Find clocks, temperatures and lengths in a recognized line of text."""

import re
import unicodedata
from dataclasses import dataclass

from microlake.formats.units import DAY_S, SECONDS_PER_UNIT, convert_to_celsius

_NUMBER = r"\d+(?:[.,]\d+)?"
# A unit ends a word, and is not the numerator of a rate such as °C/min.
_UNIT_END = r"(?![a-z/])"
_TIME_UNIT = "|".join(sorted(SECONDS_PER_UNIT, key=len, reverse=True))
_DATE = re.compile(r"\d{4}([-/.])\d\d\1\d\d|\d\d?([-/.])\d\d?\2(?:(?:19|20)\d\d(?!:)|\d\d)")
_COLON_CLOCK = re.compile(
    r"(?<![\d.,])(?P<fields>\d{1,3}(?::[0-5]\d){1,2})(?:[.,](?P<fraction>\d+)|:(?P<tail>\d{2,3}))?"
    rf"(?![\d:]) ?(?P<suffix>(?:[ap]m|h|hrs?|hh:mm|mm:ss|min|sec|s){_UNIT_END})?",
    re.IGNORECASE,
)
_TERM = re.compile(rf"({_NUMBER}) ?[(\[]?({_TIME_UNIT}|m(?= ?\d)){_UNIT_END}", re.IGNORECASE)
_UNIT_CLOCK = re.compile(rf"(?<![\d.,/])(?P<sign>-)?(?:{_TERM.pattern} ?)+", re.IGNORECASE)
_LABELLED_CLOCK = re.compile(
    rf"(?:(?i:t ?i ?m ?e|zeit|elapsed)|\bt(?= ?[(\[]|[ =:]+\d+[.,])) ?"
    rf"(?:[(\[/] ?(?P<unit>(?i:{_TIME_UNIT}))[)\]]?)?[ =:]*(?P<number>-?{_NUMBER})(?![\d.,:/])"
)
# An automatic exposure time may rise like a clock.
_DURATION_SETTING = re.compile(
    rf"\b(exp(?!er|t)|shutter|dwell|interval|d(?=t)|remain)[a-z. ]*[=: ]*[\d.,:]+ ?({_TIME_UNIT})?",
    re.I,
)
_TEMPERATURE = re.compile(
    rf"(?<![\d.,/])(-?{_NUMBER}) ?(?:(?:[°º˚o'\"*]|deg\.?) ?){{0,2}}([ck]|(?<=°)f){_UNIT_END}",
    re.IGNORECASE,
)
_LABELLED_TEMPERATURE = re.compile(
    rf"(?:temp[a-z.]*|\bt) ?[(\[/] ?[°º˚o]?([ck])[)\]]?[ =:]*(-?{_NUMBER})", re.IGNORECASE
)
_SET_POINT_LABEL = re.compile(r"(\bs[pv]|set\w*|soll\w*|target|prog\w*)[\W_]*(temp\w*\W*)?$", re.I)
_MICROMETRES_PER_UNIT = {"nm": 1e-3, "mm": 1e3, "cm": 1e4}
# The recognizer returns the µ of small text as u, p or y.
_LENGTH = re.compile(rf"(?<![\d.,:/])({_NUMBER}) ?([μupyncm]m|microns?){_UNIT_END}", re.IGNORECASE)


@dataclass(frozen=True)
class ClockReading:
    time_s: float
    # The value of the last digit.
    resolution_s: float
    # The value at which a display of this format may wrap to zero.
    period_s: float | None = None
    # Two fields that are read as mm:ss, but may be hh:mm.
    is_ambiguous: bool = False


def parse_clocks(text: str) -> list[ClockReading]:
    """Return every time in `text`. A number without a unit, label or colon is not a time."""
    text, date_count = _DATE.subn(" ", _normalize_text(text))
    text = _DURATION_SETTING.sub(";", re.sub(r"(?<=\d) ?: ?(?=\d)", ":", text))
    readings = [_parse_colon_clock(match, date_count > 0) for match in _COLON_CLOCK.finditer(text)]
    text = _COLON_CLOCK.sub(" ", text)
    readings += [_parse_unit_clock(match) for match in _UNIT_CLOCK.finditer(text)]
    for match in _LABELLED_CLOCK.finditer(_TEMPERATURE.sub(";", _UNIT_CLOCK.sub(";", text))):
        readings.append(_parse_duration(match["number"], match["unit"] or "s"))
    return readings


def parse_temperatures(text: str) -> list[float]:
    """Return every temperature in `text` in °C, except those labelled as a set point."""
    text = _normalize_text(text)
    values = [
        (match[1], match[2])
        for match in _TEMPERATURE.finditer(text)
        if not _SET_POINT_LABEL.search(text[: match.start()])
    ]
    values += [(match[2], match[1]) for match in _LABELLED_TEMPERATURE.finditer(text)]
    celsius = [convert_to_celsius(_parse_float(number), unit) for number, unit in values]
    return [value for value in celsius if -273.15 < value < 4000]


def parse_length_um(text: str) -> float | None:
    """Return the only length in `text`, ignoring settings such as `WD = 2.8 mm`, or None."""
    text = _normalize_text(text)
    matches = [
        match for match in _LENGTH.finditer(text) if not re.search("[=:] ?$", text[: match.start()])
    ]
    if len(matches) != 1 or re.match(r"0\d", number := matches[0][1]):
        return None
    if re.fullmatch(r"[1-9],000", number):
        number = number.replace(",", "")
    return _parse_float(number) * _MICROMETRES_PER_UNIT.get(matches[0][2].lower(), 1.0) or None


def _normalize_text(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace(";", ":")
    # The letter O among digits is a zero, unless it stands for the degree sign.
    text = re.sub(
        r"(?<=[\d:.])[Oo]+(?![Cc])|\b[Oo]+(?=[\d:.]\d|\d)", lambda match: "0" * len(match[0]), text
    )
    return re.sub(r"(?<=\d) ?\. ?(?=\d)", ".", " ".join(text.split()))


def _parse_float(number: str) -> float:
    return float(number.replace(",", "."))


def _parse_duration(number: str, unit: str) -> ClockReading:
    unit_s = SECONDS_PER_UNIT.get(unit.lower(), 60.0)
    decimal_count = len(number.replace(",", ".").partition(".")[2])
    return ClockReading(_parse_float(number) * unit_s, unit_s / 10**decimal_count)


def _parse_unit_clock(match: re.Match[str]) -> ClockReading:
    """Parse `12.5 s`, or a sum in descending units such as `1 h 02 min 03 s`."""
    terms = [_parse_duration(number, unit) for number, unit in _TERM.findall(match[0])]
    time_s = sum(term.time_s for term in terms)
    return ClockReading(-time_s if match["sign"] else time_s, terms[-1].resolution_s)


def _parse_colon_clock(match: re.Match[str], has_date: bool) -> ClockReading:
    fields, suffix = list(map(int, match["fields"].split(":"))), (match["suffix"] or "").lower()
    # Two digits after a third colon count frames, at an unknown rate.
    fraction = match["fraction"] or (match["tail"] if len(match["tail"] or "") == 3 else "")
    resolution_s = 10.0 ** -len(fraction)
    is_unit_unknown = len(fields) == 2 and not fraction and not suffix.startswith(("m", "s"))
    if is_unit_unknown and (suffix or has_date):
        fields, resolution_s = [*fields, 0], 60.0
    if suffix in ("am", "pm"):
        fields[0] = fields[0] % 12 + 12 * (suffix == "pm")
    time_s = sum(field * 60**power for power, field in enumerate(reversed(fields)))
    period_s = 3600.0 if len(fields) == 2 else DAY_S
    is_ambiguous = is_unit_unknown and len(fields) == 2
    return ClockReading(time_s + float(f"0.{fraction}"), resolution_s, period_s, is_ambiguous)
