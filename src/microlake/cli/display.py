"""What the terminal shows. Users' text is never read as markup."""

import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from microlake.progress import PROGRESS_DISPLAY

if TYPE_CHECKING:
    from microlake.arrays import ProgressCallback
    from microlake.results.outcome import Outcome

_REJECTED_EXIT_STATUS = 3
_MAX_LINES = 10
_HEADLINE_METRICS = ("accuracy", "mean_iou", "fraction_error", "dice", "iou", "diameter_error")
_COMPARED_METRICS = (
    *_HEADLINE_METRICS,
    "precision",
    "recall",
    "paper_split/accuracy",
    "frames_per_s",
)

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def use_terminal() -> Iterator[None]:
    """Show progress bars in a terminal, or a line per step in a log, and hide libraries' output."""
    stdout_console = Console(markup=False, highlight=False, emoji=False, file=sys.stdout)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bars = Progress(
        *columns, TimeElapsedColumn(), console=stdout_console, transient=True, redirect_stderr=False
    )
    bars.disable = not stdout_console.is_terminal

    @contextmanager
    def show_bar(label: str) -> Iterator[ProgressCallback]:
        task, start = bars.add_task(label, total=None), time.monotonic()
        try:
            yield lambda fraction: bars.update(task, total=1, completed=fraction)
        finally:
            bars.remove_task(task)
        stdout_console.print(
            f"{label}: {time.monotonic() - start:.1f} s", style="dim", soft_wrap=True
        )

    with PROGRESS_DISPLAY.set(show_bar), _suppress_stderr(), bars:
        yield


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """TensorFlow and FFmpeg write to the error stream from C, where no setting reaches them."""
    if os.environ.get("MICROLAKE_DEBUG"):
        yield
        return
    warnings.simplefilter("ignore")
    stderr_copy = os.dup(2)
    with open(os.devnull, "wb") as sink:  # noqa: PTH123
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(stderr_copy, 2)
        os.close(stderr_copy)


def show_outcome(outcome: Outcome) -> int:
    """Print the summary of `outcome`, and return the exit status."""
    console.print(f"\n{outcome.study}{'' if outcome.worked else ' is up to date'}", style="bold")
    for line in outcome.headline:
        console.print(f"  {line}")
    metrics = outcome.metrics
    scores = [f"{name} {metrics[name]:.3f}" for name in _HEADLINE_METRICS if name in metrics]
    owner = outcome.model.rpartition("/")[0]
    held_out = "held out" if owner == outcome.study else f"held out in the study {owner}"
    validation = (
        f"{held_out}: {', '.join(scores)}" if scores else "not checked on this study: no labels"
    )
    console.print(f"  Model {outcome.model} ({validation})")
    print_lines([f"Note: {note}" for note in outcome.list_remarks()], "notes", "yellow")
    reasons = [f"Excluded {source}: {text}" for source, text in outcome.excluded.items() if text]
    print_lines(reasons, "excluded files", "yellow")
    print_flags(outcome.flags)
    for source, reason in sorted(outcome.rejects.items()):
        console.print(f"  Rejected {source}: {reason}", style="red")
    console.print(f"  Report: {outcome.report}\n  Tables and figures: {outcome.out}")
    return _REJECTED_EXIT_STATUS if outcome.rejects else 0


def print_flags(flags: Mapping[str, Sequence[str]]) -> None:
    lines = [f"Flagged {source}: {' '.join(texts)}" for source, texts in flags.items()]
    print_lines(lines, "flagged files", "red")


def print_lines(lines: Sequence[str], plural_noun: str, style: str) -> None:
    for line in lines[:_MAX_LINES]:
        console.print(f"  {line}", style=style)
    if (omitted_count := len(lines) - _MAX_LINES) > 0:
        console.print(f"  {omitted_count} more {plural_noun} are in the report.", style=style)


def show_comparison(outcome: Outcome) -> None:
    rows = outcome.comparison
    names = [name for name in _COMPARED_METRICS if any(name in row for row in rows)]
    table = Table(
        "candidate", *(name.replace("_", " ").replace("/", " ") for name in names), box=None
    )
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(
            row["candidate"], *(f"{row[name]:.3f}" if name in row else "" for name in names)
        )
    console.print(table, soft_wrap=False)
    for row in rows:
        if "note" in row:
            console.print(f"{row['candidate']} was not scored: {row['note']}", style="yellow")
    console.print(
        f"Each is a run of the MLflow experiment {outcome.study!r}; `microlake serve` opens it."
    )
