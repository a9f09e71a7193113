"""The candidate recipes of a comparison, and whether its winner becomes champion."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from microlake.errors import require_choice
from microlake.jobs import TrainingJob
from microlake.models.promotion import should_promote
from microlake.models.versions import RegisteredModel
from microlake_configs.settings import explain_validation_error
from microlake_configs.study import Study


def select_candidates(
    candidates: Mapping[str, BaseModel], study: Study[Any], names: Sequence[str]
) -> dict[str, BaseModel]:
    """Return the `candidates` in `names`, or all. The user's settings fill their unset fields."""
    for name in names:
        require_choice("candidate", name, candidates)
    user_values = study.recipe.model_dump(include=study.user_recipe_keys - {"method"})
    try:
        return {
            name: recipe.model_validate(user_values | recipe.model_dump(exclude_unset=True))
            for name, recipe in candidates.items()
            if name in names or not names
        }
    except ValidationError as error:
        raise explain_validation_error(
            error, type(study.recipe), "The settings, applied to a candidate"
        ) from error


def sort_scores(scores: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `scores` with the best first, and candidates without a score last."""
    return sorted(scores, key=lambda row: (row["score"] is None, -(row["score"] or 0)))


def should_adopt_winner(
    study: Study[Any], job: TrainingJob, score: float | None, model: RegisteredModel
) -> bool:
    """A locked model is never replaced, nor is a method that a preset or the settings name."""
    if score is None or study.settings.model or "method" in study.recipe.model_fields_set:
        return False
    return should_promote(job, score, model)
