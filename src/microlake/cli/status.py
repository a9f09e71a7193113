"""`microlake status`."""

from microlake.cli.display import console, print_flags
from microlake.models import registry
from microlake.results.reader import read_study_directories
from microlake.service.connection import find_running_service
from microlake_lake import delta, workspace
from microlake_lake.tables import bronze, gold


def show_status() -> None:
    directories = read_study_directories()
    console.print(f"Workspace: {workspace.get_home()}")
    if not directories:
        console.print("No studies yet. Try `microlake demo`, or `microlake run FOLDER`.")
        return
    if service := find_running_service():
        console.print(f"Serving: Prefect at {service.prefect.url}, MLflow at {service.mlflow.url}")
    published = {row["study"]: row for row in delta.read_table(gold.STUDIES, None).to_dicts()}
    results = delta.read_table(
        gold.RESULTS, None, ["study", "source", "flagged", "flags", "exclude"]
    )
    counts = dict(results["study"].value_counts().iter_rows())
    rejects, models = delta.read_table(bronze.REJECTS, None), registry.read_registered_models()
    for name, directory in directories.items():
        console.print(f"\n{name}", style="bold")
        console.print(f"  Folder: {directory}")
        if row := published.get(name):
            console.print(
                f"  Results: {row['analysis']} of {counts.get(name, 0)} sources, by model "
                f"{row['model_name']}/{row['model_version']}, "
                f"{row['published_at']:%Y-%m-%d %H:%M} UTC"
            )
        else:
            console.print(
                "  Results: unfinished. A run is under way, or was cut short.", style="yellow"
            )
        if name in models and (champion := models[name].champion):
            score = float(champion.tags.get("score", "nan"))
            console.print(f"  Champion: {champion} (held-out score {score:.3f})")
        flagged = results.filter("flagged", study=name, exclude=False)
        print_flags(dict(flagged.select("source", "flags").iter_rows()))
        reasons = rejects.filter(study=name).select("source", "reason").unique().sort("source")
        for source, reason in reasons.iter_rows():
            console.print(f"  Rejected {source}: {reason}", style="red")
