"""From gold to the output directory: the report, its figures, the tables as CSV, and the maps."""

import json
from pathlib import Path

from microlake.formats.labels.masks import write_indexed_png
from microlake.formats.sheets.writers import write_csv
from microlake.keys import VERSION, compute_key
from microlake.models.versions import STARTER
from microlake.planning.plan import Plan
from microlake.reports.content import ModelSummary, ReportContent
from microlake.reports.headline import compose_headline
from microlake.reports.page import render_report
from microlake.results import output_record
from microlake.results.output_record import REPORT_FILE, OutputRecord
from microlake.results.reader import StudyResults
from microlake_lake import workspace
from microlake_lake.tables import silver
from microlake_tasks.runtime import define_task, report_progress


@define_task("Write the report")
def write_report(plan: Plan, directory: Path) -> None:
    results, key = StudyResults(plan.study.name), plan.report_key
    old_files = record.files if (record := output_record.read_record(directory)) else {}
    # Until the end, the record marks every file as stale. It still marks the directory as ours.
    stale_record = OutputRecord(results.study, files=dict.fromkeys(old_files, ""))
    output_record.write_record(directory, stale_record)
    with report_progress("Writing the report"):
        report = render_report(content := _build_content(plan, results))
        has_maps = silver.MAPS in plan.study.analysis.silver_tables
        files = _write_maps(results, directory, old_files) if has_maps else {}
        for name, table in content.tables.items():
            with workspace.write_atomically(directory / f"{name}.csv") as temporary_path:
                write_csv(table, temporary_path)
            files[temporary_path.name] = key
        for name, svg in report.figures.items():
            workspace.write_text_atomically(directory / "figures" / name, svg)
            files[f"figures/{name}"] = key
        if old_files.get(REPORT_FILE) != key or not (directory / REPORT_FILE).exists():
            with workspace.write_atomically(directory / REPORT_FILE) as temporary_path:
                temporary_path.write_text(report.html, encoding="utf-8")
                _archive_report(directory / REPORT_FILE)
        files[REPORT_FILE] = key
    for name in old_files.keys() - files.keys():
        (directory / name).unlink(missing_ok=True)
    record = OutputRecord(
        results.study, key, files, compose_headline(content.layout, content.tables)
    )
    output_record.write_record(directory, record)


def _archive_report(path: Path) -> None:
    """Rename an earlier report to report-N.html, since someone may have signed it."""
    if path.exists():
        suffixes = [file.stem.removeprefix("report-") for file in path.parent.glob("report-*.html")]
        number = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0) + 1
        path.rename(path.with_name(f"report-{number}.html"))


def _write_maps(results: StudyResults, directory: Path, old_keys: dict[str, str]) -> dict[str, str]:
    """Write the maps that are missing or differ from `old_keys`. Return the key of each file."""
    stems = output_record.choose_file_stems(results.rows)
    keys, stale_sources = {}, []
    for source, row in results.rows.items():
        name = f"maps/{stems[source]}.png"
        # Only `work_key` covers the labels.
        map_key = row["work_key" if source in results.manual_sources else "measurement_key"]
        keys[name] = compute_key(map_key, row["pixel_size_um"])
        if old_keys.get(name) != keys[name] or not (directory / name).exists():
            stale_sources.append(source)
    for source, indices in results.iter_maps(stale_sources):
        row = results.rows[source]
        with workspace.write_atomically(directory / f"maps/{stems[source]}.png") as path:
            write_indexed_png(
                path, indices, row["pixel_size_um"] if row["pixel_aspect"] == 1 else None
            )
    return keys


def _build_content(plan: Plan, results: StudyResults) -> ReportContent:
    study, model, row, card = plan.study, plan.model, results.study_row, results.card
    settings = study.settings.model_dump(mode="json", exclude_defaults=True)
    provenance = {
        "Study folder": str(study.directory),
        "Published": f"{row['published_at']:%Y-%m-%d %H:%M} UTC",
        "microlake": VERSION,
        "Model": str(model),
        "MLflow run": model.run_id,
        "Prefect flow run": row["flow_run_id"],
        "Settings": json.dumps(settings, ensure_ascii=False),
    }
    is_starter = model.name == STARTER
    return ReportContent(
        study=study.name,
        layout=study.analysis.get_report_layout(),
        tables=study.analysis.read_result_tables(results),
        images=study.analysis.iter_report_images(results),
        phases=card.phases,
        model=ModelSummary(
            model.name, model.version, is_starter, card.optimistic, card.protocol, card.metrics
        ),
        provenance={label: text for label, text in provenance.items() if text},
        notes=row["notes"],
        align_um=study.settings.kinetics.align_um,
    )
