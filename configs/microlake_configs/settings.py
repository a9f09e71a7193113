"""The settings of a study, and their sources: presets, study.yaml and the command line."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from microlake.errors import UsageError, suggest_match
from microlake.kinetics.constants import Kinetics
from microlake.microstructure.recipe import Limit

type Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
# A name is a directory under results/, and part of a model's address in MLflow.
INVALID_NAME_CHARACTERS = re.compile(r'[/\\:@*?"<>|\x00-\x1f]|^\.')

# By pydantic error type, where pydantic's own message uses Python terms.
_REMEDIES = {
    "float_parsing": "write the number alone, with a decimal point, in the unit of the key",
    "tuple_type": "write a list in square brackets, as in [a, b]",
}


class StrictModel(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Rectangle(StrictModel):
    """Pixels from the top left corner. `bottom` and `right` are just outside."""

    top: int = Field(ge=0)
    left: int = Field(ge=0)
    bottom: int
    right: int

    @model_validator(mode="after")
    def _validate_area(self) -> Self:
        if self.bottom <= self.top or self.right <= self.left:
            raise ValueError("bottom must exceed top, and right must exceed left")
        return self


class Conditions(StrictModel):
    """Settings that study.yaml gives for all files, and the sample sheet for each."""

    pixel_size_um: float | None = Field(None, gt=0, description="Height of a pixel")
    frame_interval_s: float | None = Field(
        None, gt=0, description="Time between frames; overrides the video's own clock"
    )
    temperature_c: float | None = Field(None, gt=-273.15, description="Temperature of the run")
    start_s: float | None = Field(
        None, description="First contact with the melt; else the detected onset of shrinking"
    )
    end_s: float | None = Field(
        None, gt=0, description="End of the fit window, on the same time axis as `start_s`"
    )
    use_overlay: bool = Field(
        True, description="Use the clock, temperature and scale bar that are drawn in a video"
    )
    kinetics: Kinetics = Field(Kinetics(), description="Constants of the slag and the solid")

    @field_validator("end_s")
    @classmethod
    def _validate_fit_window(cls, end_s: float | None, info: ValidationInfo) -> float | None:
        start_s = info.data.get("start_s")
        if end_s is not None and start_s is not None and end_s <= start_s:
            raise ValueError(f"it should be greater than start_s, which is {start_s:g}")
        return end_s


class Settings(Conditions):
    """The settings that all analyses share. `build_settings_model` adds their recipes."""

    name: Text | None = Field(None, description="Name of the study; else that of the folder")
    analysis: str | None = None
    phases: tuple[Text, ...] | None = Field(
        None, min_length=2, max_length=254, description="Phase names; mask value i is the i-th"
    )
    mask_values: dict[int, Text] | None = Field(
        None, description="Mask value to phase name, `particle`, `background` or `unlabelled`"
    )
    ignore: tuple[Rectangle, ...] = Field(
        (), description="Rectangles to leave out, each with `top`, `left`, `bottom` and `right`"
    )
    model: Text | None = Field(None, description="Locks a model: `NAME@ALIAS` or `NAME/VERSION`")
    limits: dict[Text, Limit] = Field(
        {}, description="Per phase: `min_percent`, `max_percent`, `max_field_percent`"
    )

    @model_validator(mode="after")
    def _validate_unique_phases(self) -> Self:
        if self.phases and len({phase.casefold() for phase in self.phases}) < len(self.phases):
            raise ValueError(f"phases names one phase twice: {', '.join(self.phases)}")
        return self


@cache
def build_settings_model(
    analysis_names: tuple[str, ...], default_recipes: tuple[tuple[str, BaseModel], ...]
) -> type[Settings]:
    """Extend Settings with the valid `analysis_names`, and a section per (key, default recipe)."""
    description = f"One of `{'`, `'.join(analysis_names)}`; else inferred from the files"
    fields: dict[str, Any] = {key: (type(recipe), recipe) for key, recipe in default_recipes if key}
    fields["analysis"] = (Literal[analysis_names] | None, Field(None, description=description))
    return create_model("Settings", __base__=Settings, **fields)


def read_yaml(text: bytes | str, origin: str, scalars_as_text: bool = False) -> dict[str, Any]:
    try:
        values = YAML(typ="base" if scalars_as_text else "safe").load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        hint = " Indent with spaces, not tabs." if "'\\t'" in error.problem else ""
        raise UsageError(
            f"{origin}, line {line} is not valid YAML: {error.problem}.{hint}"
        ) from error
    except YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML in UTF-8: {error}") from error
    if not isinstance(values, dict | None):
        raise UsageError(f"{origin} must hold `key: value` lines, with a space after each colon.")
    return values or {}


def read_preset(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise UsageError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return read_yaml(PRESETS[name].read_bytes(), f"The preset {name}")


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Convert `kinetics.k=0.1` to {"kinetics": {"k": 0.1}}. Values are YAML."""
    layers = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment}: write KEY=VALUE, as in pixel_size_um=3.6.")
        value = read_yaml(f"value: {text}", f"--set {assignment}")["value"]
        layers.append(_nest_value(key.strip(), value))
    return merge_settings(*layers)


def expand_dotted_keys(values: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Convert keys such as `kinetics.k` to nested mappings. `origin` names the file in errors."""
    merged: dict[str, Any] = {}
    for key, value in values.items():
        layer = _nest_value(str(key), value)
        if merge_settings(merged, layer) != merge_settings(layer, merged):
            raise UsageError(f"{origin} sets {key} twice, with and without a dot. Keep one.")
        merged = merge_settings(merged, layer)
    return merged


def _nest_value(key: str, value: Any) -> dict[str, Any]:
    first, dot, rest = key.partition(".")
    return {first: _nest_value(rest, value) if dot else value}


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `layers` recursively. Later layers take precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            current = merged.get(key)
            is_nested = isinstance(value, dict) and isinstance(current, dict)
            merged[key] = merge_settings(merged[key], value) if is_nested else value
    return merged


def explain_validation_error(
    error: ValidationError, model: type[BaseModel], origin: str
) -> UsageError:
    """Rewrite pydantic's `error` for `model` as one line per key. `origin` names the file."""
    lines = []
    for detail in error.errors():
        path, error_type = [str(part) for part in detail["loc"]], detail["type"]
        key, parent = ".".join(path), ".".join(path[:-1])
        if error_type == "extra_forbidden":
            lines.append(f"unknown key {key!r}.{_suggest_key(model, path)}")
        elif error_type == "missing":
            lines.append(f"{parent} needs all of {', '.join(_list_keys(model, path[:-1]))}.")
        elif error_type == "invalid_key":
            # YAML reads {max_percent: 20,5} as two entries.
            lines.append(f"{parent} has a stray {path[-1]}. Write decimals with a point.")
        else:
            message = _REMEDIES.get(error_type) or detail["msg"].removeprefix("Value error, ")
            if error_type == "model_type":
                message = f"write {{key: value, ...}} with {', '.join(_list_keys(model, path))}"
            subject = f"{key} is {detail['input']!r}: " if path else ""
            lines.append(f"{subject}{message.replace('Input should', 'it should')}.")
    return UsageError("\n".join(f"{origin}: {line}" for line in dict.fromkeys(lines)))


def _suggest_key(model: type[BaseModel], path: Sequence[str]) -> str:
    *parents, key = path
    valid_keys = _list_keys(model, parents)
    if parents and key in model.model_fields:
        return " It belongs at the top level, without indentation."
    nested_keys = [
        repr(f"{name}.{key}")
        for name, field in model.model_fields.items()
        if not parents and key in getattr(field.annotation, "model_fields", ())
    ]
    if nested_keys:
        return f" Did you mean {' or '.join(nested_keys)}?"
    return suggest_match(key, valid_keys) or f" Known keys: {', '.join(valid_keys)}."


def _list_keys(model: Any, path: Sequence[str]) -> list[str]:
    """Return the keys of the section of `model` at `path`."""
    for part in path:
        if field := model.model_fields.get(part):
            types = (field.annotation, *get_args(field.annotation))
            model = next(candidate for candidate in types if hasattr(candidate, "model_fields"))
    return list(model.model_fields)
