"""The settings of a phase classifier, the candidates to compare, and a specimen's limits."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class PhaseRecipe(BaseModel):
    """The training settings of a phase classifier."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    method: Literal["texture", "tree", "forest", "knn"] = Field(
        default="texture",
        description="`texture` decides each pixel from the texture around it. The others are the "
        "bainite paper's classifiers of a segment's grey histogram.",
    )
    segments: int = Field(
        default=600,
        ge=10,
        le=20_000,
        description="The number of SLIC segments to aim at per field.",
    )
    compactness: float = Field(
        default=0.1, gt=0, le=100, description="SLIC's compactness: higher gives squarer segments."
    )
    backbone: str | None = Field(
        default="facebook/dinov2-small",
        min_length=1,
        description="For `texture`: a pretrained DINOv2 model, as a Hugging Face name or a folder "
        "with config.json and model.safetensors. null does without one.",
    )
    search_points: int | None = Field(
        default=48,
        ge=1,
        description="For `tree` and `forest`: how many points of the paper's grid are tried on its "
        "own split, drawn at random. null tries them all.",
    )
    fold_search_points: int | None = Field(
        default=16,
        ge=1,
        description="The same within each held-out fold, where the search is repeated.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds every random choice.")


# Each search takes a few minutes on two cores. A tree is cheap enough for its full grid.
_SEARCH_SIZES: dict[Any, dict[str, Any]] = {
    "tree": {"search_points": None, "fold_search_points": 200},
    "forest": {},
    "knn": {},
}

CANDIDATES: dict[str, PhaseRecipe] = {
    "texture": PhaseRecipe(),
    "texture-no-backbone": PhaseRecipe(backbone=None),
    **{
        f"paper-{method}-{segments}": PhaseRecipe(
            method=method, segments=segments, backbone=None, **sizes
        )
        for method, sizes in _SEARCH_SIZES.items()
        for segments in (100, 400, 600)
    },
}


class Limit(BaseModel):
    """The allowed fraction of one phase in a specimen, in percent of its area."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    min_percent: float | None = Field(
        default=None, ge=0, le=100, description="The least mean fraction."
    )
    max_percent: float | None = Field(
        default=None, ge=0, le=100, description="The greatest mean fraction."
    )
    max_field_percent: float | None = Field(
        default=None, ge=0, le=100, description="The greatest fraction in any one field."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for name in ("max_percent", "max_field_percent"):
            maximum = getattr(self, name)
            if maximum is not None and maximum < (self.min_percent or 0):
                raise ValueError(
                    f"min_percent {self.min_percent:g} is above {name} {maximum:g}, so no "
                    f"specimen could pass: lower min_percent or raise {name}"
                )
        return self
