"""From a study's labels to its training job, and to the model that measures it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from microlake.analyses import ANALYSES
from microlake.analyses.base import Analysis
from microlake.errors import NoLabelsError, UsageError
from microlake.jobs import LabelledImage, TrainingJob
from microlake.keys import compute_key
from microlake.models.promotion import choose_recipe
from microlake.models.versions import CHAMPION, STARTER, ModelVersion, RegisteredModel, find_version
from microlake.planning.snapshot import Rows, Snapshot
from microlake.sources import SourceInfo
from microlake_configs.study import Study

_LABELLING_HELP = (
    "  To label: mark a few regions of each phase in one to three images, and save them as\n"
    "  labels/<image name>.json (LabelMe) or labels/<image name>.png (value i is the i-th of\n"
    "  `phases`, 255 is unlabelled).\n"
    "  `microlake suggest` writes numbered segments to grade in a table instead.\n"
    "  To use another study's model: add `model: NAME@champion` to study.yaml."
)


def build_training_job(
    study: Study[Analysis], rows: Rows, sources: Mapping[str, SourceInfo], model: RegisteredModel
) -> TrainingJob:
    """Return the job for `rows` of silver.training_examples, whether or not it is stale."""
    # Sorted and identified by content, so that renaming or copying a file changes no key.
    rows = sorted(rows, key=lambda row: (row["sha256"], row["frame"] or 0, row["mask_sha256"]))
    groups = assign_groups([sources[row["source"]] for row in rows])
    examples, identities = [], []
    for (sha256, frame), row in {(row["sha256"], row["frame"]): row for row in rows}.items():
        info, group = sources[row["source"]], groups[sha256]
        examples.append(LabelledImage(info, frame, group))
        model_inputs = get_model_inputs(study.analysis, info)
        identities.append((sha256, frame, row["mask_sha256"], group, model_inputs))
    classes = rows[0]["classes"]
    return TrainingJob(
        study=study.name,
        analysis_name=study.analysis.name,
        classes=classes,
        phases=classes if study.analysis.has_phases else [],
        examples=examples,
        masks_key=compute_key(classes, [identity[:3] for identity in identities]),
        labels_key=compute_key(study.analysis.name, classes, identities),
        recipe=choose_recipe(study.recipe, model),
        requested_recipe=study.recipe,
    )


def get_model_inputs(analysis: Analysis, info: SourceInfo) -> tuple[Any, ...]:
    """Return the settings of a source that affect the model's output."""
    return info.excluded_boxes, info.pixel_size_um if analysis.uses_pixel_size else None


def assign_groups(sources: Sequence[SourceInfo]) -> dict[str, str]:
    """Map each SHA-256 to a group: by fold, else by specimen, else (with one specimen) itself."""
    get_group_names: list[Callable[[SourceInfo], str]] = [
        lambda info: f"fold {fold}" if (fold := info.sample.fold) else f"specimen {info.specimen}",
        lambda info: info.specimen,
    ]
    for get_name in get_group_names:
        groups = _merge_groups({(info.source.sha256, get_name(info)) for info in sources})
        if len(set(groups.values())) > 1:
            return groups
    return {info.source.sha256: info.source.sha256 for info in sources}


def _merge_groups(members: set[tuple[str, str]]) -> dict[str, str]:
    """Merge the groups that share a hash in (SHA-256, group) `members`, under their least hash."""
    roots = dict(members)
    if len(roots) < len(members):
        # Only copies in two groups need this import, which takes as long as planning.
        from scipy.cluster.hierarchy import DisjointSet

        sets = DisjointSet(name for _, name in members)
        for sha256, name in members:
            sets.merge(name, roots[sha256])
        roots = {sha256: sets[name] for sha256, name in members}
    names: dict[str, str] = {}
    return {sha256: names.setdefault(roots[sha256], sha256) for sha256 in sorted(roots)}


def select_model(study: Study[Analysis], snapshot: Snapshot, rejects: Rows) -> ModelVersion:
    """Return the locked model, else the champion if there are labels, else the starter."""
    analysis, address = study.analysis, study.settings.model
    if address is None and snapshot.examples:
        address = f"{study.name}@{CHAMPION}"
    if address not in (None, STARTER):
        model = find_version(str(address), snapshot.models)
        _validate_model(study, model)
    elif version := analysis.get_starter_version(
        analysis.default_recipe if address else study.recipe
    ):
        model = ModelVersion(STARTER, version)
    elif address:
        raise UsageError(f"model is {address!r}, but the {analysis.name} analysis has none.")
    else:
        lines = [f"{row['source']}: {row['reason']}" for row in rejects]
        lines += [f"{name} is not in use where it is." for name in study.listing.misplaced[:5]]
        lines += [f"A {analysis.name} study needs labels or a model.", _LABELLING_HELP]
        raise NoLabelsError("\n".join(lines))
    validate_limits(study, model.phases)
    return model


def _validate_model(study: Study[Analysis], model: ModelVersion) -> None:
    """Raise UsageError if `model` was trained for another kind of analysis, or other phases."""
    model_analysis, expected = ANALYSES.get(model.tags.get("analysis", "")), study.settings.phases
    if model_analysis is None:
        raise UsageError(f"The model {model} was not made by microlake. Name another in `model`.")
    if model_analysis.recipe_section != study.analysis.recipe_section:
        target = "phases" if model.phases else model_analysis.recipe_section
        raise UsageError(
            f"The model {model} finds {target}, but the analysis is {study.analysis.name}."
        )
    if model.phases and expected and list(expected) != model.phases:
        raise UsageError(
            f"The model {model} knows the phases [{', '.join(model.phases)}], but the study has "
            f"[{', '.join(expected)}]. Change `phases` to match, or use another model."
        )


def validate_limits(study: Study[Analysis], phases: Sequence[str]) -> None:
    for phase in study.settings.limits:
        if phase not in phases:
            choices = ", ".join(phases) or f"none, in a {study.analysis.name} study"
            raise UsageError(f"limits names the phase {phase!r}. The phases are: {choices}.")
