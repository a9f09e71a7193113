"""Prefect tasks: read the lake, call the science, check, write."""

import microlake.telemetry  # noqa: F401  (before any library is imported)
