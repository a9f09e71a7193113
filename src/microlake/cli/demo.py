"""`microlake demo`."""

from dataclasses import replace
from pathlib import Path

import microlake
from microlake.progress import show_progress
from microlake.results.outcome import Outcome
from microlake.service.connection import connect_prefect
from microlake.simulate import studies
from microlake_lake import workspace

_STUDY_WRITERS = {
    "demo-dissolution": studies.write_dissolution_study,
    "demo-particles": studies.write_particles_study,
    "demo-microstructure": studies.write_microstructure_study,
}


def run_demo(output_directory: Path) -> list[Outcome]:
    """The studies are stored in the workspace, so the demo runs from any working directory."""
    outcomes = []
    with connect_prefect():
        for name, write_study in _STUDY_WRITERS.items():
            study_directory = workspace.get_home() / "demo" / name
            with show_progress(f"Simulating {name}"):
                truth = write_study(study_directory)
            outcome = microlake.run(study_directory, output_directory / name)
            lines = [f"Simulated truth: {truth}", f"Study folder: {study_directory}"]
            outcomes.append(replace(outcome, headline=[*outcome.headline, *lines]))
    return outcomes
