"""Turn a directory of microscope files into measurements."""

import lazy_loader

from microlake.telemetry import disable_telemetry

disable_telemetry()
# The names in __init__.pyi are imported on first use, so that `--help` starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
