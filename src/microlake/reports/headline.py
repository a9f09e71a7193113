"""Summarize a study in a few sentences, for the page, the terminal and the Prefect UI."""

from collections.abc import Iterable

from microlake.reports.content import ReportLayout
from microlake.reports.formatting import format_list
from microlake.reports.tables import Tables

# Further series, specimens or sources appear only in the tables.
MAX_ITEMS = 4


def compose_headline(layout: ReportLayout, tables: Tables) -> list[str]:
    """Return plain-text sentences, the most important first."""
    if tables["results"].is_empty():
        return ["No file could be measured."]
    excluded = tables["results"].filter("exclude")["source"]
    if len(excluded) == len(tables["results"]):
        return ["Every file is excluded, so there is no result."]
    return [*layout.build_headline(tables), *list_sources("Excluded on request", excluded)]


def list_sources(prefix: str, sources: Iterable[str]) -> list[str]:
    """Return one sentence that names `sources` after `prefix`, or [] if there is no source."""
    names = sorted(set(sources))
    return [f"{prefix}: {format_list(names, MAX_ITEMS)}."] if names else []
