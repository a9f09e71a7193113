"""The lake's maintenance flow."""

from prefect import flow
from prefect.artifacts import create_table_artifact
from pydantic import NonNegativeFloat

from microlake.analyses import list_tables
from microlake_tasks.maintenance import maintain_table


@flow(name="upkeep", flow_run_name="Tidy the lake", persist_result=False)
def maintain_lake(keep_days: NonNegativeFloat = 30) -> None:
    """Compact and vacuum every table. Versions that a registered model was trained on are kept.

    Args:
        keep_days: How long other earlier versions of a table stay readable.
    """
    create_table_artifact([maintain_table(name, keep_days) for name in list_tables()], "upkeep")
