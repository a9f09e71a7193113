"""The functions that run flows."""

from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from microlake.analyses import load_study
from microlake.analyses.base import Analysis
from microlake.analyses.inputs import SuggestionInputs
from microlake.api.arguments import PathLike, SettingValues, to_assignments, to_list
from microlake.environment import configure_libraries
from microlake.errors import NoLabelsError, UsageError
from microlake.formats.study_directory import is_point_count
from microlake.planning.plan import Plan
from microlake.planning.planner import Planner, lock_study
from microlake.results.outcome import Outcome
from microlake.service.connection import connect_prefect

_MAX_POINTS = 20_000


@configure_libraries()
def run(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    preset: str = "default",
    settings: SettingValues = (),
    retrain: bool = False,
) -> Outcome:
    """Do everything that is out of date for the study in `folder`, and write a report to `out`."""
    planner, parameters = _plan_flow(folder, out, preset, settings)
    if not retrain and planner.plan.is_empty():
        return planner.read_outcome(has_worked=False)
    with connect_prefect(planner.study.analysis.preloaded_modules):
        from microlake_flows.study import process_study

        outcome: Outcome = process_study(**parameters, retrain=retrain)
    return outcome


@configure_libraries()
def compare(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    preset: str = "default",
    settings: SettingValues = (),
    only: Sequence[str] = (),
) -> Outcome:
    """Score the candidates in `only`, or all, on the same held-out labels: `Outcome.comparison`."""
    _, parameters = _plan_flow(folder, out, preset, settings)
    with connect_prefect():
        from microlake_flows.study import compare_methods

        outcome: Outcome = compare_methods(**parameters, only=to_list(only))
    return outcome


@configure_libraries()
def suggest(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    preset: str = "default",
    settings: SettingValues = (),
    count: int = 10,
    points: int | None = None,
) -> Path:
    """Write `count` frames or fields to label next, with drafts, and return their directory.

    With `points`, write that many more points per specimen for a point count instead.
    """
    from microlake.results.suggestions import create_suggestion_directory

    planner, has_results = _plan_flow(folder, out, preset, settings)[0], True
    study, analysis = planner.study, planner.study.analysis
    _validate_suggestion_counts(analysis, count, points)
    try:
        run(folder, out, preset=preset, settings=settings)
    except NoLabelsError:
        if points:
            raise
        has_results = False
    with lock_study(study.name):
        planner.refresh_plan()
        if points:
            _require_readable_count(planner.plan)
        inputs = SuggestionInputs(study, planner.plan.sources, points or count, has_results)
        write_files = analysis.write_point_count if points else analysis.write_suggestions
        with create_suggestion_directory(study.name, planner.output_directory) as paths:
            directory, final_path = paths
            instructions = write_files(inputs, directory)
            (directory / "README.txt").write_text(instructions, encoding="utf-8")
    return final_path


def _validate_suggestion_counts(analysis: Analysis, count: int, points: int | None) -> None:
    if count < 1:
        raise UsageError(f"count is {count}, and must be 1 or more.")
    if points is not None and not (isinstance(points, Integral) and 0 < int(points) <= _MAX_POINTS):
        raise UsageError(f"points is {points!r}, and must be an integer from 1 to {_MAX_POINTS}.")
    if points and not analysis.has_phases:
        raise UsageError(f"A point count needs phases, and a {analysis.name} study has none.")


def _require_readable_count(plan: Plan) -> None:
    """The new table replaces the old one, so it must include every answer so far."""
    for row in plan.rejects:
        if is_point_count(row["source"]):
            raise UsageError(f"{row['source']} must be corrected first. {row['reason']}")


def _plan_flow(
    study_directory: PathLike,
    output_directory: PathLike | None,
    preset: str,
    settings: SettingValues,
) -> tuple[Planner, dict[str, Any]]:
    """Return the planner and the flow's parameters. Invalid usage fails before a server starts."""
    assignments = to_assignments(settings)
    study = load_study(Path(study_directory), preset, assignments)
    planner = Planner(study, None if output_directory is None else Path(output_directory))
    paths = {"folder": study.directory, "out": planner.output_directory}
    return planner, paths | {"preset": preset, "settings": assignments}
