"""Log training runs to MLflow. A study has one experiment and one registered model, by its name."""

import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from microlake.environment import override_environment
from microlake.evaluation import Evaluation
from microlake.jobs import TrainingJob
from microlake.keys import VERSION, compute_key, to_json
from microlake.models import registry
from microlake.models.versions import CHAMPION, ModelCard
from microlake_lake import delta
from microlake_lake.tables import TABLES

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LOADER_MODULE = "microlake.tasks.pyfunc"


@dataclass(frozen=True)
class TrainingRun:
    client: MlflowClient
    run_id: str
    job: TrainingJob
    # The Delta version of each table that the run reads.
    table_versions: dict[str, int]

    def log_inputs(self) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag, Param

        job = self.job
        settings = job.recipe.model_dump() | {"labels": len(job.examples), "classes": job.classes}
        params = [Param(name, str(value)) for name, value in settings.items()]
        self.client.log_batch(self.run_id, params=params)
        inputs = []
        for name, number in self.table_versions.items():
            uri = delta.get_table_uri(TABLES[name])
            source = to_json({"path": uri, "delta_table_version": number})
            # MLflow deduplicates datasets by name and digest, so both include the version.
            dataset = Dataset(f"{name}@v{number}", compute_key(source)[:8], "delta_table", source)
            inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", "training")]))
        self.client.log_inputs(self.run_id, inputs)

    def log_evaluation(self, evaluation: Evaluation, card: ModelCard) -> None:
        from mlflow.entities import Metric, RunTag

        timestamp_ms = int(time.time() * 1000)
        metrics = [
            Metric(re.sub(r"[^\w/ -]", "_", name), value, timestamp_ms, 0)
            for name, value in ({"score": evaluation.score} | card.metrics).items()
            if math.isfinite(value)
        ]
        tags = [RunTag("protocol", card.protocol), RunTag("optimistic", to_json(card.optimistic))]
        self.client.log_batch(self.run_id, metrics, tags=tags)
        for name, image in evaluation.images.items():
            self.client.log_image(self.run_id, image, f"held_out/{name}")
        for name, text in evaluation.texts.items():
            self.client.log_text(self.run_id, text, f"held_out/{name}")

    def register_model(self, model_directory: Path, score: float, is_champion: bool) -> None:
        job, client = self.job, self.client
        self._log_model(model_directory)
        run_info = client.get_run(self.run_id).info
        if job.study not in registry.read_registered_models():
            _create_registered_model(client, job.study)
        tags = {
            "analysis": job.analysis_name,
            "experiment_id": run_info.experiment_id,
            "phases": json.dumps(job.phases),
            "masks_key": job.masks_key,
            "labels_key": job.labels_key,
            "settings_key": compute_key(job.requested_recipe),
            "recipe": job.recipe.model_dump_json(),
            "score": str(score),
            "delta_versions": to_json(self.table_versions),
        }
        source = f"{run_info.artifact_uri}/model"
        number = str(client.create_model_version(job.study, source, self.run_id, tags).version)
        client.update_run(self.run_id, name=f"version {number}")
        if is_champion:
            client.set_registered_model_alias(job.study, CHAMPION, number)
        # Last, so that a kill before the alias moves is not mistaken for the user's choice.
        client.set_model_version_tag(job.study, number, "promoted", to_json(is_champion))

    def _log_model(self, model_directory: Path) -> None:
        """Log weights and settings only. MLflow loads them through the installed microlake."""
        import mlflow.pyfunc
        from mlflow.models import ModelSignature
        from mlflow.types import Schema, TensorSpec

        # No input schema, since one cannot allow both grey and RGB images.
        maps = Schema([TensorSpec(np.dtype(np.uint8), (-1, -1, -1))])
        with (
            TemporaryDirectory() as directory,
            # MLflow would copy the working directory's pyproject.toml and uv.lock into the model.
            override_environment({"MLFLOW_LOG_UV_FILES": "false"}),
        ):
            mlflow.pyfunc.save_model(
                path := str(Path(directory, "model")),
                loader_module=_LOADER_MODULE,
                data_path=str(model_directory),
                signature=ModelSignature(outputs=maps),
                pip_requirements=[f"microlake=={VERSION}", f"mlflow=={version('mlflow')}"],
            )
            self.client.log_artifacts(self.run_id, path, "model")


@contextmanager
def start_run(
    job: TrainingJob, name: str, table_versions: dict[str, int], flow_run_id: str
) -> Iterator[TrainingRun]:
    """Create the MLflow run `name`, and mark it as finished or failed on exit."""
    client = registry.create_client()
    tags = {
        "analysis": job.analysis_name,
        "labels_key": job.labels_key,
        "flow_run_id": flow_run_id,
        "delta_versions": to_json(table_versions),
        "microlake_version": VERSION,
    }
    experiment_id = _get_or_create_experiment(client, job.study)
    run_id = client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
    run = TrainingRun(client, run_id, job, table_versions)
    try:
        run.log_inputs()
        yield run
    except BaseException as error:
        client.set_tag(run_id, "error", str(error)[:5000])
        client.set_terminated(run_id, "FAILED")
        raise
    client.set_terminated(run_id)


def _get_or_create_experiment(client: MlflowClient, study: str) -> str:
    if experiment := client.get_experiment_by_name(study):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)
    root = registry.get_artifact_root()
    # Without this tag, the UI opens the experiment in its GenAI mode.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(study, root and f"{root}/{compute_key(study)}", tags)


def _create_registered_model(client: MlflowClient, study: str) -> None:
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(study)
    except MlflowException as error:
        # A killed run, or the user, may have left it without versions.
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
