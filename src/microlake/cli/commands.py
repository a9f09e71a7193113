"""The commands and their options. Each imports what it needs only when it runs."""

# ruff: noqa: B006  (Typer copies list defaults.)

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import microlake
from microlake.cli import display

app = typer.Typer(
    help="Turn a folder of microscope videos or micrographs into measurements.",
    epilog="Exit status: 0 done; 3 done, but files were rejected; 2 wrong usage or settings; "
    "1 failed. The workspace is MICROLAKE_HOME, by default ~/.microlake.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyDirectory = Annotated[
    Path, Argument(metavar="FOLDER", help="The study folder. It is only read.")
]
OutputDirectory = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="Where the results go.  [default: results/<study>]"),
]
Preset = Annotated[
    str, Option(metavar="NAME", help="`default`, or `paper` for the papers' recipes as published.")
]
Assignments = Annotated[
    list[str],
    Option("--set", metavar="KEY=VALUE", help="Override a setting, as in --set pixel_size_um=3.6."),
]


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from microlake.keys import VERSION

        typer.echo(f"microlake {VERSION}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command("run")
def run_study(
    study_directory: StudyDirectory,
    output_directory: OutputDirectory = None,
    preset: Preset = "default",
    settings: Assignments = [],
    retrain: Annotated[bool, Option("--retrain", help="Train even if no label changed.")] = False,
) -> None:
    """Ingest, train if labels changed, measure and report."""
    with display.use_terminal():
        outcome = microlake.run(
            study_directory, output_directory, preset=preset, settings=settings, retrain=retrain
        )
    raise typer.Exit(display.show_outcome(outcome))


@app.command("demo")
def run_demo(
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="Where the results go.")
    ] = Path("results"),
) -> None:
    """Simulate three small studies and run them."""
    from microlake.cli import demo

    with display.use_terminal():
        outcomes = demo.run_demo(output_directory)
    raise typer.Exit(max(display.show_outcome(outcome) for outcome in outcomes))


@app.command("compare")
def compare_methods(
    study_directory: StudyDirectory,
    output_directory: OutputDirectory = None,
    preset: Preset = "default",
    settings: Assignments = [],
    only: Annotated[list[str], Option(metavar="NAME", help="Score just this one.")] = [],
) -> None:
    """Score every candidate method on the same held-out labels."""
    with display.use_terminal():
        outcome = microlake.compare(
            study_directory, output_directory, preset=preset, settings=settings, only=only
        )
    display.show_comparison(outcome)
    raise typer.Exit(display.show_outcome(outcome))


@app.command("suggest")
def suggest_labels(
    study_directory: StudyDirectory,
    output_directory: OutputDirectory = None,
    preset: Preset = "default",
    settings: Assignments = [],
    count: Annotated[int, Option("--count", "-n", min=1, help="How many to write.")] = 10,
    points: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Write a point count with N more points per specimen."),
    ] = None,
) -> None:
    """Write evenly spaced frames or fields to label, with drafts, or points to count."""
    with display.use_terminal():
        drafts = microlake.suggest(
            study_directory,
            output_directory,
            preset=preset,
            settings=settings,
            count=count,
            points=points,
        )
    typer.echo(f"{'The points' if points else 'Pictures and draft labels'} are in {drafts}\n")
    typer.echo((drafts / "README.txt").read_text(encoding="utf-8"))


@app.command("export")
def export_results(
    study: Annotated[
        str, Argument(metavar="STUDY", help="Its folder, or its name as `status` shows it.")
    ],
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Where to.  [default: results/<study>/export]"),
    ] = None,
    formats: Annotated[
        list[str],
        Option("--format", metavar="NAME", help="Just video, masks, rois, excel or parquet."),
    ] = [],
) -> None:
    """Write overlay videos, masks, ImageJ ROIs, Excel and Parquet."""
    with display.use_terminal():
        paths = microlake.export(study, output_directory, formats=formats)
    for path in paths:
        typer.echo(path)


@app.command("serve")
def serve_studies(
    study_directories: Annotated[
        list[Path], Argument(metavar="FOLDER...", help="The studies to watch.")
    ],
    cron: Annotated[str, Option(metavar="EXPR", help="When to process them.")] = "*/10 * * * *",
    port: Annotated[int, Option(metavar="N", min=1, max=65535, help="For Prefect.")] = 4200,
    mlflow_port: Annotated[int, Option(metavar="N", min=1, max=65535, help="For MLflow.")] = 5050,
    host: Annotated[
        str, Option(metavar="NAME", help="This machine's name, to let other machines connect.")
    ] = "127.0.0.1",
) -> None:
    """Watch folders on a schedule, with the Prefect and MLflow UIs."""
    from microlake.service import serving
    from microlake.service.connection import Service
    from microlake.service.processes import Address

    service = Service(Address(host, port), Address(host, mlflow_port))
    serving.serve_studies(study_directories, cron, service, typer.echo)


@app.command("status")
def show_status() -> None:
    """List the studies, their champions and their rejected files."""
    from microlake.cli import status

    status.show_status()
