"""Typed settings and the presets."""

import microlake.telemetry  # noqa: F401  (before any library is imported)
