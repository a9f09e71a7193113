"""Registered models and their versions as plain values, and how settings address them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from microlake.errors import UsageError, suggest_match

CHAMPION = "champion"
STARTER = "starter"
CARD_FILE = "card.json"


@dataclass(frozen=True)
class ModelVersion:
    name: str
    version: str
    # Empty for a starter model, which is not in MLflow.
    run_id: str = ""
    tags: dict[str, str] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"

    @property
    def lineage(self) -> dict[str, str]:
        return {"model_name": self.name, "model_version": self.version}

    @property
    def phases(self) -> list[str]:
        return list(json.loads(self.tags.get("phases", "[]")))


class LabelledField(TypedDict):
    """A still that a phase model has learnt from."""

    specimen: str
    is_excluded: bool
    # Its held-out pixels as (label, predicted phase), with a last row for unlabelled ones. None
    # unless it is fully labelled, and was held out whole.
    counts: list[list[int]] | None


@dataclass(frozen=True)
class ModelCard:
    """A model's metadata and held-out scores, stored beside its weights as `CARD_FILE`."""

    analysis: str = "particles"
    phases: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    protocol: str = ""
    optimistic: bool = False
    # The predicted area in each held-out frame, by the SHA-256 of each training video.
    held_out_px: dict[str, dict[str, float]] = field(default_factory=dict)
    # By SHA-256. Empty in the cards of version 0.1.0.
    labelled_fields: dict[str, LabelledField] = field(default_factory=dict)


@dataclass(frozen=True)
class RegisteredModel:
    """`versions` are by number, oldest first. `aliases` map to those numbers."""

    versions: dict[str, ModelVersion] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    @property
    def champion(self) -> ModelVersion | None:
        return self.versions.get(self.aliases.get(CHAMPION, ""))


def find_version(address: str, models: Mapping[str, RegisteredModel]) -> ModelVersion:
    """Return the version at `address`, which is `NAME@ALIAS` or `NAME/VERSION`."""
    name, separator, reference = address.rpartition("@" if "@" in address else "/")
    if not separator:
        raise UsageError(f"model is {address!r}: write NAME@ALIAS or NAME/VERSION.")
    if name not in models:
        hint = suggest_match(name, models)
        raise UsageError(f"model is {address!r}, but no {name!r} is registered.{hint}")
    model = models[name]
    number = model.aliases.get(reference, "") if separator == "@" else reference
    if number not in model.versions:
        aliases = [f"{name}@{alias}" for alias in model.aliases]
        choices = ", ".join([*aliases, *map(str, model.versions.values())])
        raise UsageError(f"model is {address!r}, which does not exist. There are: {choices}.")
    return model.versions[number]
