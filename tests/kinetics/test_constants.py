import pytest
from pydantic import ValidationError

from microlake.errors import UsageError
from microlake.kinetics.constants import Kinetics, resolve_k

FRACTIONS = {"saturation_fraction": 0.2, "bulk_fraction": 0.08}
DENSITIES = {"slag_density_kg_m3": 2600, "solid_density_kg_m3": 3900}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (FRACTIONS | DENSITIES, 0.1),
        (FRACTIONS | DENSITIES | {"bulk_fraction": 0}, 1 / 6),
        (FRACTIONS | DENSITIES | {"k": 0.102}, 0.102),
        (DENSITIES | {"k": 0.3}, 0.3),
        ({"k": 0.3}, 0.3),
        (DENSITIES, None),
        ({}, None),
    ],
)
def test_k_is_given_or_derived(settings, expected):
    assert resolve_k(Kinetics(**settings)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "greater than 0"),
        ({"k": float("nan")}, "finite"),
        ({"saturation_fraction": 20}, "less than 1"),
        ({"slag_density_kg_m3": 2.6}, "100"),
        ({"saturation_fraction": 0.1, "bulk_fraction": 0.2}, "swapped"),
        (FRACTIONS | DENSITIES | {"k": 0.2}, "k is 0.2, but .* give 0.1"),
        (FRACTIONS | DENSITIES | {"saturation_fraction": 0.99}, "largest supported"),
        ({"kk": 1}, "kk"),
    ],
)
def test_invalid_constants_raise_validation_error(settings, message):
    with pytest.raises(ValidationError, match=message):
        Kinetics(**settings)


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        (FRACTIONS, "slag_density_kg_m3, solid_density_kg_m3"),
        (DENSITIES | {"saturation_fraction": 0.2}, "bulk_fraction"),
        ({"k": 0.1, "saturation_fraction": 0.2}, "bulk_fraction"),
        ({"k": 0.1, "slag_density_kg_m3": 2600}, "solid_density_kg_m3"),
    ],
)
def test_incomplete_constants_validate_but_resolve_k_raises(settings, missing):
    constants = Kinetics(**settings)
    with pytest.raises(UsageError, match=f"but not {missing}"):
        resolve_k(constants)
