"""Progress reporting. An interface installs a display; without one, progress is discarded."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `--help` imports this module, and must not load NumPy.
    from microlake.arrays import ProgressCallback

# Takes a label, and shows a progress bar for the duration of its context.
type ProgressDisplay = Callable[[str], AbstractContextManager[ProgressCallback]]

PROGRESS_DISPLAY = ContextVar[ProgressDisplay]("progress_display")


def show_progress(label: str) -> AbstractContextManager[ProgressCallback]:
    display = PROGRESS_DISPLAY.get(None)
    return display(label) if display else nullcontext(lambda fraction: None)
