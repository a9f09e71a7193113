"""The deployments that `microlake serve` offers in the Prefect UI."""

import re
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from tzlocal import get_localzone_name

from microlake_flows.maintenance import maintain_lake
from microlake_flows.study import compare_methods, process_study

TAG = "microlake"
_MAINTENANCE_CRON = "0 3 * * 0"
# A scheduled run is cancelled if the previous one is still active, so that no queue builds up.
_SINGLE_RUN_LIMIT = ConcurrencyLimitConfig(
    limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
)


def build_study_deployments(
    name: str, study_directory: Path, output_directory: Path, cron: str
) -> list[RunnerDeployment]:
    label = re.sub("[%&<>]", "-", name)
    parameters = {"folder": str(study_directory), "out": str(output_directory)}
    return [
        _build_deployment(process_study, f"Watch {label}", parameters, cron),
        _build_deployment(process_study, f"Run {label}", parameters),
        _build_deployment(process_study, f"Retrain {label}", parameters | {"retrain": True}),
        _build_deployment(compare_methods, f"Compare {label}", parameters),
    ]


def build_maintenance_deployment() -> RunnerDeployment:
    return _build_deployment(maintain_lake, "Weekly upkeep", {}, _MAINTENANCE_CRON)


def _build_deployment(
    flow: Flow[..., Any], name: str, parameters: dict[str, Any], cron: str = ""
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=name,
        description=(flow.description or "").partition("\n")[0],
        parameters=parameters,
        schedules=[Cron(cron, timezone=get_localzone_name())] if cron else [],
        concurrency_limit=_SINGLE_RUN_LIMIT if cron else None,
        paused=False,
        tags=[TAG],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
