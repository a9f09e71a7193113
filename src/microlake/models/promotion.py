"""When to train, and when a new version becomes champion. These functions are pure."""

import json
from itertools import takewhile

from pydantic import BaseModel

from microlake.jobs import TrainingJob
from microlake.keys import compute_key
from microlake.models.versions import ModelVersion, RegisteredModel


def was_requested_with(version: ModelVersion, recipe: BaseModel) -> bool:
    """Return True if the settings held `recipe` when `version` was trained.

    A field that was added to the recipe since then counts only if it differs from its default.
    """
    stored_fields = set(json.loads(version.tags.get("recipe", "{}")))
    values = recipe.model_dump(mode="json", include=stored_fields)
    values |= recipe.model_dump(mode="json", exclude_defaults=True)
    return compute_key(values) == version.tags.get("settings_key")


def choose_recipe[R: BaseModel](requested: R, model: RegisteredModel) -> R:
    """Return the recipe to train. A comparison's winner stays while `requested` is unchanged."""
    if model.champion and was_requested_with(model.champion, requested):
        return requested.model_validate_json(model.champion.tags["recipe"])
    return requested


def is_training_stale(job: TrainingJob, model: RegisteredModel) -> bool:
    """Return True if the labels or the requested recipe are new. A moved alias is no reason."""
    same_labels = takewhile(
        lambda version: version.tags["labels_key"] == job.labels_key,
        reversed(_list_finished_versions(model)),
    )
    is_trained = any(was_requested_with(version, job.requested_recipe) for version in same_labels)
    return model.champion is None or not is_trained


def should_promote(job: TrainingJob, score: float, model: RegisteredModel) -> bool:
    """New masks always promote. On the same masks and folds, `score` must beat the champion's."""
    versions, champion = _list_finished_versions(model), model.champion
    if job.is_forced or not versions or champion is None:
        return True
    if versions[-1].tags["masks_key"] != job.masks_key:
        return True
    promoted = [version for version in versions if version.tags["promoted"] == "true"]
    if promoted and promoted[-1] != champion:
        # The user has moved the alias.
        return False
    has_same_folds = champion.tags.get("labels_key") == job.labels_key
    return not has_same_folds or score > float(champion.tags["score"])


def _list_finished_versions(model: RegisteredModel) -> list[ModelVersion]:
    """The tag `promoted` is written last, so a version without it was interrupted."""
    return [version for version in model.versions.values() if "promoted" in version.tags]
