"""Notes on a study as a whole, which apply to every analysis."""

from collections import defaultdict
from collections.abc import Iterator

from microlake.formats.ordering import find_first_gap, find_unrelated_name
from microlake.models.promotion import was_requested_with
from microlake.planning.plan import Plan
from microlake.results.outcome import format_names

# From a tenth of an atom to a coarse µCT. Videos of a melt come from light microscopes.
_STILL_PIXEL_RANGE_UM = (1e-5, 100)
_VIDEO_PIXEL_RANGE_UM = (0.05, 100)
# A lab's own calibration corrects the instrument's by a few percent.
_TAG_TOLERANCE = 0.1


def list_study_notes(plan: Plan, uncalibrated_sources: list[str]) -> list[str]:
    """`uncalibrated_sources` are those whose gold rows have no pixel size."""
    return [
        *plan.study.sheet.notes,
        *_check_files(plan, uncalibrated_sources),
        *_check_pixel_sizes(plan),
        *_check_sequences(plan),
        *_check_rectangles(plan),
        *_check_model(plan),
        *_check_folds(plan),
    ]


def _check_files(plan: Plan, uncalibrated: list[str]) -> Iterator[str]:
    study = plan.study
    if misplaced := study.listing.misplaced:
        yield (
            f"Not used: {format_names(misplaced)}. The sheet is samples.csv or samples.xlsx, the "
            "settings are study.yaml, and labels go in labels/."
        )
    if uncalibrated and not study.analysis.uses_pixel_size:
        yield f"Sizes are in pixels for {format_names(uncalibrated)}. Give pixel_size_um to get µm."
    elif uncalibrated and (study.settings.model or len(uncalibrated) < len(plan.sources)):
        yield (
            f"Without pixel_size_um for {format_names(uncalibrated)}, another magnification than "
            "the model was trained on may go unnoticed."
        )
    copies = defaultdict(list)
    for name, info in plan.sources.items():
        if not info.sample.exclude:
            copies[info.source.sha256].append(name)
    effect = study.analysis.duplicate_effect
    for names in copies.values():
        if len(names) > 1:
            yield f"{format_names(names)} hold the same bytes, and {effect}."


def _check_pixel_sizes(plan: Plan) -> Iterator[str]:
    """Detect a pixel size that was given in another unit, or for another magnification."""
    is_video = plan.study.analysis.is_video
    min_um, max_um = _VIDEO_PIXEL_RANGE_UM if is_video else _STILL_PIXEL_RANGE_UM
    conflicting, unusual = defaultdict(list), defaultdict(list)
    for name, info in plan.sources.items():
        given_um, tagged_um = info.sample.pixel_size_um, info.tagged_pixel_size_um
        # For a video, this conflict is a flag.
        if (
            given_um
            and tagged_um
            and not is_video
            and abs(given_um / tagged_um - 1) > _TAG_TOLERANCE
        ):
            conflicting[given_um, f"{tagged_um:.3g}"].append(name)
        elif given_um and not tagged_um and not min_um <= given_um <= max_um:
            unusual[given_um].append(name)
    for (given_um, tagged_text), names in conflicting.items():
        yield (
            f"pixel_size_um is {given_um:g} for {format_names(names)}, but the file's own tags say "
            f"{tagged_text}. The setting was used: check which is right."
        )
    for given_um, names in unusual.items():
        yield (
            f"pixel_size_um is {given_um:g} for {format_names(names)}, which makes a picture "
            f"{given_um * plan.sources[names[0]].height:.3g} µm high. Check that it is in µm."
        )


def _check_sequences(plan: Plan) -> Iterator[str]:
    for name, files in plan.study.listing.sources.items():
        if file := find_unrelated_name(files):
            yield f"{file} is named unlike the other frames of {name}. If it is none, move it away."
        elif gap := find_first_gap(files):
            yield (
                f"The numbers jump from {gap[0]} to {gap[1]}, so the missing frames count as a gap "
                "in time. If none are missing, renumber the files."
            )


def _check_rectangles(plan: Plan) -> Iterator[str]:
    sources = plan.sources.values()
    for box in plan.study.settings.ignore if sources else ():
        if not any(box.top < info.height and box.left < info.width for info in sources):
            yield (
                f"The rectangle to ignore at top {box.top}, left {box.left} lies outside every "
                "picture. `top` counts rows and `left` columns, in pixels."
            )


def _check_model(plan: Plan) -> Iterator[str]:
    job, model = plan.training_job, plan.model
    if job is None or plan.study.settings.model:
        return
    if model.tags.get("labels_key") != job.labels_key:
        yield f"The champion, {model}, was chosen by hand, and learnt from other labels."
    elif not was_requested_with(model, job.requested_recipe):
        yield (
            f"The champion, {model}, has another recipe than the settings ask for. A recipe takes "
            "over only by winning on the same folds; `model` locks any version."
        )


def _check_folds(plan: Plan) -> Iterator[str]:
    groups = defaultdict(set)
    for example in plan.training_job.examples if plan.training_job else ():
        if example.info.sample.fold and example.info.specimen != plan.study.name:
            groups[example.info.specimen].add(example.group)
    if specimens := sorted(specimen for specimen, folds in groups.items() if len(folds) > 1):
        yield (
            "The sheet's folds put fields of one specimen on both sides "
            f"({format_names(specimens)}), so the held-out score may be too good."
        )
