"""Types and queries for the gold tables of any analysis."""

from typing import Any

import polars as pl

type Row = dict[str, Any]
# The study's gold tables and `rejects`, by short name. Any may be empty.
type Tables = dict[str, pl.DataFrame]


def get_status(row: Row) -> str:
    """Return why the source in `row` is not counted, or "" if it is."""
    if row["exclude"]:
        return "excluded"
    return "flagged" if row["flagged"] else "copy" * bool(row.get("copy_of"))


def select_included(table: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Return the rows of `table` whose source the user has not excluded."""
    excluded = tables["results"].filter("exclude")["source"].to_list()
    return table.filter(~pl.col("source").is_in(excluded))


def group_rows(table: pl.DataFrame, column: str) -> dict[Any, pl.DataFrame]:
    """Return the rows of `table` for each value of `column`, in order of first appearance."""
    return {key: group for (key,), group in table.partition_by(column, as_dict=True).items()}
