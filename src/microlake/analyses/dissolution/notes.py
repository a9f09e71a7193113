"""Notes on a dissolution study as a whole, from its gold rows."""

from collections.abc import Iterator
from typing import Any

from microlake.results.outcome import format_names
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.tables import gold, silver


def check_temperatures(study: Study[Any]) -> Iterator[str]:
    results = delta.read_table(gold.RESULTS, study.name, ["source", "temperature_c", "exclude"])
    temperatures_c = dict(results.filter(exclude=False).drop("exclude").iter_rows())
    missing = [source for source, value in temperatures_c.items() if value is None]
    if 0 < len(missing) < len(temperatures_c):
        names = format_names(missing)
        yield f"No temperature_c for {names}, which the activation energy leaves out."
    # A thousands separator that was read as a decimal point.
    if value := next((value for value in temperatures_c.values() if 1 < (value or 0) < 2), None):
        yield f"temperature_c is {value:g}. If {value * 1000:g} is meant, write it that way."


def check_manual_diameters(study: Study[Any]) -> Iterator[str]:
    files = set(delta.read_table(silver.MANUAL_DIAMETERS, study.name, ["source"])["source"])
    run_names = {file: name for name, run in study.runs.items() for file in run.files}
    sources = {run_names.get(file, file) for file in files}
    pairs = delta.read_table(gold.AGREEMENT, study.name, origin=["table"], source=sources)
    if unused := sorted(sources - set(pairs["source"])):
        yield (
            f"The diameters measured by hand in {format_names(unused)} are compared with nothing: "
            "only frames that the model was not trained on count, and µm need a pixel size."
        )
