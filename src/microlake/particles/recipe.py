"""The settings of a particle model."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# The directory of the built-in model.
STARTER_DIRECTORY = Path(__file__).with_name("starter")


class ParticleRecipe(BaseModel):
    """How particles are segmented, and how that is learned from a study's labels."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    method: Literal["default", "atunet", "unet", "threshold", "active_contour", "felzenszwalb"] = (
        Field(
            default="default",
            description="`default` finds each particle, then outlines it on a crop. The others"
            " work on the whole image, as in the paper: its atU-Net and its four baselines.",
        )
    )
    depth: int = Field(default=4, ge=2, le=6, description="How often the network halves the image.")
    width: int = Field(
        default=16, ge=2, le=64, description="Channels of the network's first level."
    )
    input_px: int = Field(
        default=96,
        ge=32,
        le=1024,
        description="Side of the crop (`default`), or of the resized image (other methods).",
    )
    steps: int = Field(
        default=700,
        ge=1,
        le=1_000_000,
        description="Batches in one training on up to 100 labels. More labels get more in"
        " proportion, up to three times as many.",
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="For `atunet` and `unet`: passes over the labels in each stage of the paper's"
        " schedule. Without it, they train on patches for `steps`.",
    )
    batch_size: int = Field(default=16, ge=1, le=256, description="Images in a batch.")
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seed of all randomness in training.")

    @property
    def has_network(self) -> bool:
        return self.method in ("default", "atunet", "unet")

    def compute_step_count(self, label_count: int) -> int:
        return round(self.steps * min(max(label_count / 100, 1), 3))

    @model_validator(mode="after")
    def _check_input_size(self) -> Self:
        if self.input_px % 2**self.depth:
            raise ValueError(
                f"input_px is {self.input_px}, but depth {self.depth} needs a multiple"
                f" of {2**self.depth}"
            )
        return self


# The paper's networks at half their input side and half their width.
_HALF_SIZE = {"input_px": 256, "width": 8, "batch_size": 10, "steps": 1000}

CANDIDATES: dict[str, ParticleRecipe] = {
    "default": ParticleRecipe(),
    "atunet": ParticleRecipe(method="atunet", **_HALF_SIZE),
    "unet": ParticleRecipe(method="unet", **_HALF_SIZE),
    "threshold": ParticleRecipe(method="threshold", input_px=256),
    "active_contour": ParticleRecipe(method="active_contour", input_px=256),
    "felzenszwalb": ParticleRecipe(method="felzenszwalb", input_px=256),
}
