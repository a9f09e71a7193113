"""Train a model on a study's labels, or score a candidate, and log the run to MLflow."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from microlake.analyses.base import Analysis
from microlake.analyses.inputs import TrainingInputs
from microlake.errors import UsageError
from microlake.evaluation import Evaluation, Example, is_split_optimistic
from microlake.formats.labels.masks import decode_mask
from microlake.formats.suffixes import SHEET_SUFFIXES, get_suffix
from microlake.jobs import LabelledImage, TrainingJob
from microlake.microstructure.manual import count_confusion, is_fully_labelled
from microlake.models import runs
from microlake.models.promotion import should_promote
from microlake.models.registry import read_registered_models
from microlake.models.versions import CARD_FILE, LabelledField, ModelCard, RegisteredModel
from microlake.sources import open_source
from microlake_lake import delta
from microlake_lake.tables import bronze, silver
from microlake_tasks.runtime import define_task, get_flow_run_id, report_progress


@define_task("Train a model")
def train_model(analysis: Analysis, job: TrainingJob) -> None:
    """Score the recipe on held-out groups, fit it on all labels, register it, and maybe promote."""
    with _start_run(job, "train") as (run, examples), TemporaryDirectory() as parent:
        (directory := Path(parent, "model")).mkdir()
        with report_progress(f"Training on {len(examples)} labels") as progress:
            inputs = TrainingInputs(examples, job.phases, job.recipe, progress)
            evaluation = analysis.train_model(inputs, directory)
        run.log_evaluation(evaluation, card := _build_card(job, examples, evaluation))
        (directory / CARD_FILE).write_text(json.dumps(asdict(card)))
        # The user may have moved the alias during the training.
        model = read_registered_models().get(job.study, RegisteredModel())
        run.register_model(
            directory, evaluation.score, should_promote(job, evaluation.score, model)
        )


@define_task("Score {name}")
def score_candidate(analysis: Analysis, job: TrainingJob, name: str) -> dict[str, Any]:
    """Return the candidate's row of a comparison. If it cannot be fitted, `note` says why."""
    try:
        with _start_run(job, name) as (run, examples):
            start_s = time.monotonic()
            with report_progress(f"Scoring {name}") as progress:
                inputs = TrainingInputs(examples, job.phases, job.recipe, progress)
                evaluation = analysis.evaluate_recipe(inputs)
            run.log_evaluation(evaluation, card := _build_card(job, examples, evaluation))
    except UsageError as error:
        return {"candidate": name, "score": None, "note": str(error)}
    duration_s = time.monotonic() - start_s
    return {"candidate": name, "score": evaluation.score, **card.metrics, "seconds": duration_s}


@contextmanager
def _start_run(job: TrainingJob, name: str) -> Iterator[tuple[runs.TrainingRun, list[Example]]]:
    """Yield the MLflow run and the examples. Their videos stay readable, to be tracked whole."""
    versions = {
        table.name: delta_table.version()
        for table in (bronze.SOURCES, bronze.LABELS, silver.TRAINING_EXAMPLES)
        if (delta_table := delta.open_table(table))
    }
    with runs.start_run(job, name, versions, get_flow_run_id()) as run, ExitStack() as videos:
        yield run, list(_iter_examples(job, versions[silver.TRAINING_EXAMPLES.name], videos))


def _iter_examples(job: TrainingJob, version: int, videos: ExitStack) -> Iterator[Example]:
    columns = ["source", "frame", "mask"]
    rows = delta.read_table(silver.TRAINING_EXAMPLES, job.study, columns, version=version)
    masks = {(source, frame): png for source, frame, png in rows.iter_rows()}
    by_source: dict[str, list[LabelledImage]] = defaultdict(list)
    for label in job.examples:
        by_source[label.info.source.name].append(label)
    for name, labels in by_source.items():
        info, frames = labels[0].info, [label.frame for label in labels if label.frame is not None]
        images: dict[int | None, Any] = {}
        chroma = None
        if video := videos.enter_context(open_source(info.source)) if frames else None:
            images.update(video.read_frames(frames))
        else:
            with open_source(info.source) as media:
                images[None], chroma = media.read_still(), media.read_chroma()
        context = (info.build_exclusion_mask(), info.pixel_size_um, video, chroma)
        # A frame that does not decode has no image to train on.
        for label in (label for label in labels if label.frame in images):
            mask = decode_mask(masks[name, label.frame])
            yield Example(name, label.group, images[label.frame], mask, label.frame, *context)


def _build_card(job: TrainingJob, examples: list[Example], evaluation: Evaluation) -> ModelCard:
    held_out_px: dict[str, dict[str, float]] = {}
    for label in job.examples:
        if label.frame is not None:
            areas_px = held_out_px.setdefault(label.info.source.sha256, {})
            prediction = evaluation.predictions.get((label.info.source.name, label.frame))
            # A single label is held out in strips, so most of its frame was trained on.
            if prediction is not None and len(examples) > 1:
                areas_px[str(label.frame)] = float(np.count_nonzero(prediction == 1))
    return ModelCard(
        analysis=job.analysis_name,
        phases=job.phases,
        metrics={
            _name_metric(name, job.phases): float(value)
            for name, value in evaluation.metrics.items()
        },
        protocol=evaluation.protocol,
        optimistic=is_split_optimistic(examples),
        held_out_px=held_out_px,
        labelled_fields=_describe_fields(job, examples, evaluation) if job.phases else {},
    )


def _describe_fields(
    job: TrainingJob, examples: list[Example], evaluation: Evaluation
) -> dict[str, LabelledField]:
    labels = delta.read_table(bronze.LABELS, job.study, ["source", "label_file"]).iter_rows()
    # A table grades whole segments, and counts a small amount as the phase.
    graded_sources = {source for source, file in labels if get_suffix(file) in SHEET_SUFFIXES}
    infos = {label.info.source.name: label.info for label in job.examples}
    # A single image is held out in strips, which share its specimen, etch and exposure.
    predictions = evaluation.predictions if len(evaluation.predictions) > 1 else {}
    fields = {}
    for example in examples:
        info, predicted = infos[example.source], predictions.get((example.source, None))
        field = LabelledField(specimen=info.specimen, is_excluded=info.sample.exclude, counts=None)
        if predicted is not None and example.source not in graded_sources:
            counts = count_confusion(example.mask, predicted, len(job.phases))
            field["counts"] = counts.tolist() if is_fully_labelled(counts) else None
        fields[info.source.sha256] = field
    return fields


def _name_metric(name: str, phases: list[str]) -> str:
    """Replace the phase index in `name` by the phase, as in `recall/1` to `recall/bainite`."""
    stem, _, index = name.rpartition("/")
    return f"{stem}/{phases[int(index)]}" if index.isdigit() else name
