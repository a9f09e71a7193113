"""Units of time and temperature in overlays and furnace logs."""

DAY_S = 86_400.0
SECONDS_PER_UNIT = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "sek", "sekunden"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes", "minuten"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}


def convert_to_celsius(value: float, unit: str) -> float:
    """Convert `value` from `unit` (C, K or F, case-insensitive) to °C."""
    return {"c": value, "k": value - 273.15, "f": (value - 32) / 1.8}[unit.lower()]
