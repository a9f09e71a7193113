"""Prefect flows: order and wiring only."""

import microlake.telemetry  # noqa: F401  (before any library is imported)
