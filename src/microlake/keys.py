"""Hashes that identify work by its inputs."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

VERSION = version("microlake")


def to_json(value: Any) -> str:
    """Serialize `value` canonically: equal values give equal text."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=_serialize_model)


def compute_key(*inputs: Any) -> str:
    return hashlib.sha256(to_json(inputs).encode()).hexdigest()[:24]


def _serialize_model(value: Any) -> Any:
    return value.model_dump(mode="json")
