"""Read MLflow's model registry, and fetch a model's files."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from microlake.models import embedded_store
from microlake.models.versions import CARD_FILE, ModelCard, ModelVersion, RegisteredModel
from microlake_lake import workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.entities import PagedList


def get_tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_store.get_store_uri()


def is_embedded() -> bool:
    return get_tracking_uri() == embedded_store.get_store_uri()


def is_server() -> bool:
    return get_tracking_uri().startswith("http")


def get_artifact_root() -> str | None:
    """Return the artifact location for new experiments, or None if a tracking server sets it."""
    if is_server():
        return None
    if is_embedded() or workspace.is_lake_local():
        return embedded_store.get_store_path().with_name("artifacts").as_uri()
    return f"{workspace.get_lake_uri()}/mlflow"


def create_client() -> MlflowClient:
    from mlflow import MlflowClient

    if is_embedded():
        embedded_store.prepare_store()
    return MlflowClient(get_tracking_uri(), get_tracking_uri())


def read_registered_models() -> dict[str, RegisteredModel]:
    models: dict[str, RegisteredModel] = defaultdict(RegisteredModel)
    versions, aliases = (
        embedded_store.read_versions_and_aliases() if is_embedded() else query_registry()
    )
    for version in sorted(versions, key=lambda version: int(version.version)):
        models[version.name].versions[version.version] = version
    for name, alias, number in aliases:
        models[name].aliases[alias] = str(number)
    return dict(models)


def query_registry() -> tuple[list[ModelVersion], list[embedded_store.Alias]]:
    """Return all versions and aliases through MLflow's client."""
    client = create_client()
    versions = [
        ModelVersion(version.name, str(version.version), version.run_id or "", version.tags)
        for version in _iter_pages(client.search_model_versions)
    ]
    models = _iter_pages(client.search_registered_models)
    return versions, [(model.name, *alias) for model in models for alias in model.aliases.items()]


def _iter_pages[T](search: Callable[..., PagedList[T]]) -> Iterator[T]:
    yield from (page := search(max_results=1000))
    while page.token:
        yield from (page := search(max_results=1000, page_token=page.token))


def fetch_model(model: ModelVersion) -> Path:
    """Return the directory of a registered `model`. It is downloaded from MLflow once."""
    directory = workspace.get_home() / "cache" / "models" / model.run_id
    with workspace.get_lock(f"model {model.run_id}"):
        if not directory.exists():
            with workspace.write_atomically(directory) as temporary_path:
                download = create_client().download_artifacts(
                    model.run_id, "model/data/model", str(temporary_path.parent)
                )
                Path(download).replace(temporary_path)
    return directory


def read_card(model: ModelVersion) -> ModelCard:
    if not model.run_id:
        return ModelCard()
    return ModelCard(**json.loads((fetch_model(model) / CARD_FILE).read_bytes()))
