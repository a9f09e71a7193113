"""Train a particle model on a study's labels, and score it on held-out labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

from microlake.arrays import ProgressCallback, ignore_progress
from microlake.errors import UsageError
from microlake.evaluation import Evaluation, Example, Fold, is_split_optimistic, split_folds
from microlake.particles.model import DerivedSettings, ParticleModel, load_model
from microlake.particles.recipe import STARTER_DIRECTORY, ParticleRecipe
from microlake.particles.training.derived_settings import (
    derive_settings,
    has_dark_particles,
    has_particle,
)
from microlake.particles.training.onnx_export import export_graph, interpolate_weights, load_weights
from microlake.particles.training.samples import (
    TrainingImage,
    generate_fine_tuning_samples,
    stack_samples,
)
from microlake.particles.training.scoring import score_model

_ERROR = "diameter_error"
# One of this many folds is held out.
_FOLD_COUNT = 5
# Learning rates. Videos resemble the starter's training data, and have fewer labels.
_STILL_RATE, _VIDEO_RATE, _PATCH_RATE = 0.002, 0.0008, 0.003
_BLEND_STARTER_WEIGHT = 0.4


class Trial(NamedTuple):
    """A model that was trained on `fold.train`, and its score on `fold.test`."""

    model: ParticleModel
    evaluation: Evaluation
    fold: Fold
    is_fine_tuned_on_video: bool = False
    # The starter's fraction of the model's weights.
    starter_weight: float = 0


def evaluate_recipe(
    examples: Sequence[Example],
    recipe: ParticleRecipe,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Train on one fold and score on the rest. The fold is the same for every `recipe`."""
    return _run_trial(examples, recipe, progress).evaluation


def train_model(
    examples: Sequence[Example],
    recipe: ParticleRecipe,
    progress: ProgressCallback = ignore_progress,
) -> tuple[ParticleModel, Evaluation]:
    """Return the model fitted on all `examples`, and the held-out score of `recipe`."""
    trial = _run_trial(examples, recipe, lambda fraction: progress(fraction / 2))
    if trial.starter_weight == 1:
        progress(1)
        return trial.model, trial.evaluation
    model = _fit_model(examples, recipe, lambda fraction: progress((1 + fraction) / 2), trial.model)
    model = _blend_with_starter(model, trial.starter_weight)
    if trial.is_fine_tuned_on_video:
        # The final model must not lose a track that the trial's model followed.
        final = score_model(model, trial.fold.test, trial.evaluation.protocol, trial.fold.train)
        if final.score < trial.evaluation.score - 0.02:
            return trial.model, trial.evaluation
    return model, trial.evaluation


def _run_trial(
    examples: Sequence[Example], recipe: ParticleRecipe, progress: ProgressCallback
) -> Trial:
    """Train on one fold. A fine-tuned video model competes with the starter and with a blend."""
    if not any(map(has_particle, examples)):
        raise UsageError(
            f"None of the {len(examples)} labels marks a particle. Label at least one particle,"
            " or remove the labels to measure with the starter model."
        )
    fold = max(
        split_folds(examples, _FOLD_COUNT),
        key=lambda fold: (any(map(has_particle, fold.train)), any(map(has_particle, fold.test))),
    )
    protocol, starter = _describe_protocol(examples, fold), load_model(STARTER_DIRECTORY)
    model = _fit_model(fold.train, recipe, progress, starter)
    if examples[0].frame is None or not _can_fine_tune(starter, recipe):
        return Trial(model, score_model(model, fold.test, protocol, fold.train), fold)
    trials = []
    for weight in (1, _BLEND_STARTER_WEIGHT, 0):
        blended = _blend_with_starter(model, weight)
        evaluation = score_model(blended, fold.test, protocol, fold.train)
        trials.append(Trial(blended, evaluation, fold, True, weight))
    return _select_trial(trials)


def _select_trial(trials: Sequence[Trial]) -> Trial:
    """Return the best trial that is no worse than the first, the starter's, which wins a tie."""
    baseline = trials[0].evaluation
    max_error = baseline.metrics[_ERROR]
    eligible = [trial for trial in trials if trial.evaluation.score >= baseline.score]
    eligible = [trial for trial in eligible if trial.evaluation.metrics[_ERROR] <= max_error]
    best = max(eligible, key=lambda item: item.evaluation.score - item.evaluation.metrics[_ERROR])
    starter_metrics = {f"starter/{name}": baseline.metrics[name] for name in ("dice", _ERROR)}
    evaluation = replace(best.evaluation, metrics=best.evaluation.metrics | starter_metrics)
    if best is trials[0]:
        note = " Fine-tuning did not beat the starter there, so the starter's weights were kept."
        evaluation = replace(evaluation, protocol=evaluation.protocol + note)
    return best._replace(evaluation=evaluation)


def _blend_with_starter(model: ParticleModel, weight: float) -> ParticleModel:
    """A higher `weight` generalizes better to other appearances, but fits the labels less well."""
    if not weight:
        return model
    graph = interpolate_weights(load_model(STARTER_DIRECTORY).graph, model.graph, 1 - weight)
    return replace(model, graph=graph)


def _describe_protocol(examples: Sequence[Example], fold: Fold) -> str:
    if len(examples) == 1:
        return "A strip of the only labelled image was held out, so the score is optimistic."
    prefix = f"{len(fold.test)} of {len(examples)} labels were held out"
    if is_split_optimistic(examples):
        return f"{prefix}, from the same video or specimen as the rest, so the score is optimistic."
    sources = sorted({example.source for example in fold.test})
    suffix = f" and {len(sources) - 3} more" if len(sources) > 3 else ""
    return f"{prefix}, in whole groups: {', '.join(sources[:3])}{suffix}."


def _can_fine_tune(model: ParticleModel, recipe: ParticleRecipe) -> bool:
    has_same_shape = (model.recipe.depth, model.recipe.width) == (recipe.depth, recipe.width)
    return recipe.method == "default" and has_same_shape


def _fit_model(
    examples: Sequence[Example],
    recipe: ParticleRecipe,
    progress: ProgressCallback,
    initial_model: ParticleModel,
) -> ParticleModel:
    """Only the compact network starts from `initial_model`. The others train from scratch."""
    if not recipe.has_network:
        progress(1)
        return ParticleModel(recipe, DerivedSettings(dark=has_dark_particles(examples)))
    # These modules load TensorFlow, which the classical methods do not need.
    from microlake.particles.training.fitting import fit_network, fit_two_stages, generate_patches
    from microlake.particles.training.network import build_network

    network, derived = build_network(recipe), DerivedSettings()
    if _can_fine_tune(initial_model, recipe):
        load_weights(network, initial_model.graph)
    if recipe.method == "default":
        images = [TrainingImage.from_example(example) for example in examples]
        derived = derive_settings(examples, images)
        samples = generate_fine_tuning_samples(images, recipe, derived)
        rate = _STILL_RATE if images[0].is_still else _VIDEO_RATE
    elif recipe.epochs:
        fit_two_stages(network, examples, recipe, progress)
        return ParticleModel(recipe, derived, export_graph(network))
    else:
        samples, rate = generate_patches(examples, recipe), _PATCH_RATE
    batches = map(stack_samples, batched(samples, recipe.batch_size, strict=False))
    fit_network(network, batches, recipe.compute_step_count(len(examples)), rate, progress)
    return ParticleModel(recipe, derived, export_graph(network))
