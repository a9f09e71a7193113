"""The flows of one study. Their docstrings are the forms of the Prefect UI."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from prefect import flow
from prefect.runtime import flow_run

from microlake.models import candidates
from microlake.results.outcome import Outcome
from microlake_flows import stages
from microlake_tasks.artifacts import create_artifacts
from microlake_tasks.train import score_candidate, train_model

Preset = Literal["default", "paper"]


def _format_run_name() -> str:
    verb = "Retrain" if flow_run.parameters.get("retrain") else str(flow_run.flow_name).title()
    return f"{verb} {Path(flow_run.parameters['folder']).name}"


_define_flow = partial(
    flow,
    flow_run_name=_format_run_name,
    task_runner=stages.create_task_runner(),
    persist_result=False,
)


@_define_flow(name="process")
def process_study(
    folder: Path,
    out: Path | None = None,
    preset: Preset = "default",
    settings: Sequence[str] = (),
    retrain: bool = False,
) -> Outcome:
    """Do everything that is out of date: ingest, train if the labels changed, measure, report.

    Args:
        folder: The study folder. It is only read.
        out: Where the report, the CSV files and the maps go.
        preset: "default" is the best we have; "paper" is the papers' recipes as published.
        settings: KEY=VALUE lines that override study.yaml and the sheet, such as pixel_size_um=3.6.
        retrain: Train a new champion, even if the labels have not changed.
    """
    with stages.plan_exclusively(folder, out, preset, settings) as planner:
        has_worked = retrain or not planner.plan.is_empty()
        validations = stages.ingest_sources(planner)
        if retrain:
            job = planner.plan.require_training_job()
            train_model(planner.study.analysis, replace(job, is_forced=True))
            planner.refresh_plan()
        stages.train_if_stale(planner)
        validations += stages.publish_results(planner)
        outcome = planner.read_outcome(has_worked)
        create_artifacts(outcome, planner.plan.model, validations)
    return outcome


@_define_flow(name="compare")
def compare_methods(
    folder: Path,
    out: Path | None = None,
    preset: Preset = "default",
    settings: Sequence[str] = (),
    only: Sequence[str] = (),
) -> Outcome:
    """Score every candidate method on the same held-out labels. One that wins becomes champion.

    Args:
        folder: The study folder. It is only read.
        out: Where the report, the CSV files and the maps go.
        preset: "default" is the best we have; "paper" is the papers' recipes as published.
        settings: KEY=VALUE lines that override study.yaml and the sheet, such as pixel_size_um=3.6.
        only: Names of the candidates to score. Without any, all are scored.
    """
    with stages.plan_exclusively(folder, out, preset, settings) as planner:
        study, analysis = planner.study, planner.study.analysis
        recipes = candidates.select_candidates(analysis.candidates, study, only)
        validations = stages.ingest_sources(planner)
        stages.train_if_stale(planner)
        job = planner.plan.require_training_job()
        jobs = {name: replace(job, recipe=recipe) for name, recipe in recipes.items()}
        scores = candidates.sort_scores(
            [score_candidate(analysis, jobs[name], name) for name in jobs]
        )
        if candidates.should_adopt_winner(
            study, job, scores[0]["score"], planner.plan.registered_model
        ):
            train_model(analysis, replace(jobs[scores[0]["candidate"]], is_forced=True))
        planner.refresh_plan()
        validations += stages.publish_results(planner)
        outcome = replace(planner.read_outcome(has_worked=True), comparison=scores)
        create_artifacts(outcome, planner.plan.model, validations)
    return outcome
