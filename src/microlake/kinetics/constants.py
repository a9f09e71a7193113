"""The material constants that turn a dissolution rate into a diffusivity."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from microlake.errors import UsageError

# Allows for a k that was rounded to two digits.
_K_TOLERANCE = 0.05
_MAX_K = 20


class Kinetics(BaseModel):
    """Give `k`, or both fractions and both densities. Without them only kD can be reported."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    k: float | None = Field(
        None,
        gt=0,
        le=_MAX_K,
        description="Supersaturation, k = B ρ_slag/ρ_solid with B = (ws − w0)/(1 − ws). "
        "Some authors' k is twice this one.",
    )
    saturation_fraction: float | None = Field(
        None, gt=0, lt=1, description="ws: mass fraction of the solute at saturation, 0 to 1."
    )
    bulk_fraction: float | None = Field(
        None, ge=0, lt=1, description="w0: mass fraction of the solute in the bulk slag, 0 to 1."
    )
    # The lower bounds catch a density in g/cm³.
    slag_density_kg_m3: float | None = Field(
        None, ge=100, le=25_000, description="Density of the melt, in kg/m³."
    )
    solid_density_kg_m3: float | None = Field(
        None, ge=100, le=25_000, description="Density of the particle, in kg/m³."
    )
    align_um: float = Field(
        300, gt=0, description="Repeats are aligned where they pass this diameter, in µm."
    )

    @property
    def density_ratio(self) -> float | None:
        """ρ_solid/ρ_slag, or None unless both are given."""
        if self.solid_density_kg_m3 is None or self.slag_density_kg_m3 is None:
            return None
        return self.solid_density_kg_m3 / self.slag_density_kg_m3

    @property
    def derived_k(self) -> float | None:
        """k from the fractions and densities, or None unless all four are given."""
        saturation, bulk, ratio = self.saturation_fraction, self.bulk_fraction, self.density_ratio
        if saturation is None or bulk is None or ratio is None:
            return None
        return (saturation - bulk) / (1 - saturation) / ratio

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        saturation, bulk, derived = self.saturation_fraction, self.bulk_fraction, self.derived_k
        if saturation is not None and bulk is not None and bulk >= saturation:
            raise ValueError(
                f"bulk_fraction {bulk:g} is not below saturation_fraction {saturation:g}, so "
                "nothing could dissolve. Check whether they are swapped"
            )
        if derived and derived > _MAX_K:
            raise ValueError(
                f"the fractions and densities give k = {derived:.3g}, above the largest "
                f"supported ({_MAX_K}). Check saturation_fraction and the densities"
            )
        if derived and self.k and abs(self.k / derived - 1) > _K_TOLERANCE:
            raise ValueError(
                f"k is {self.k:g}, but the fractions and densities give {derived:.3g}. "
                "Keep one of the two"
            )
        return self


def resolve_k(constants: Kinetics) -> float | None:
    """Return the given or derived k. Raise UsageError if `constants` is an incomplete set."""
    required = ["slag_density_kg_m3", "solid_density_kg_m3"]
    if constants.saturation_fraction or (constants.bulk_fraction is not None and not constants.k):
        required = ["saturation_fraction", "bulk_fraction", *required]
    provided = [name for name in required if getattr(constants, name) is not None]
    if provided and provided != required:
        missing = ", ".join(name for name in required if name not in provided)
        raise UsageError(
            f"kinetics has {', '.join(provided)} but not {missing}. Add the missing keys to "
            "study.yaml or the sample sheet, or give k alone."
        )
    return constants.k or constants.derived_k
