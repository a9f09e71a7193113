"""Table declarations, Delta reads and writes, and validation."""

import microlake.telemetry  # noqa: F401  (before any library is imported)
