"""Write the pages that derive from the code. Run with `make docs`."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from microlake.analyses import ANALYSES
from microlake.keys import to_json
from microlake_configs.settings import build_settings_model
from microlake_lake.declaration import Column, Table
from microlake_lake.tables import TABLES
from microlake_lake.tables.common import LINEAGE

_TABLES = """# Tables

<!-- Generated from lake/microlake_lake/tables/ by `make docs`. -->

Each table is a Delta table at `lake/<layer>/<table>`, partitioned by its first column, `study`.
A quantity's unit ends its name. A type with `?` may be null. Before each commit, Great Expectations
checks the key, the required columns, the ranges and the rules listed here.

Gold tables end with these columns, which lead back to what made a row:
"""
_SETTINGS = """# Settings

<!-- Generated from configs/microlake_configs/settings.py by `make docs`. -->

The keys of `study.yaml`, and of `--set KEY=VALUE`. A dot stands for nesting. [The study
folder](study-folder.md) says how they combine with the sample sheet and the presets.

| Key | Default | Meaning |
|---|---|---|
"""
_HEADER = "\n| Column | Type | Meaning | Values |\n|---|---|---|---|\n"


def render_tables_page() -> str:
    return (
        _TABLES
        + _HEADER
        + "".join(map(_render_column, LINEAGE))
        + "".join(map(_render_table, TABLES.values()))
    )


def _render_table(table: Table) -> str:
    key = ", ".join(f"`{name}`" for name in ("study", *table.key))
    rules = "".join(f" Rule: {rule.description}." for rule in table.rules)
    is_gold = table.name.startswith("gold")
    columns = [column for column in table.data_columns if not (is_gold and column in LINEAGE)]
    return (
        f"\n## `{table.name}`\n\nOne row per {table.grain}. Key: {key}.{rules}\n{_HEADER}"
        + "".join(map(_render_column, columns))
    )


def _render_column(column: Column) -> str:
    kind = str(column.type).partition("(time")[0] + "?" * column.nullable
    values = ", ".join(f"`{value}`" for value in column.allowed)
    if column.minimum is not None:
        values = (
            f"≥ {column.minimum:g}"
            if column.maximum is None
            else f"{column.minimum:g} to {column.maximum:g}"
        )
    return f"| `{column.name}` | {kind} | {column.description} | {values} |\n"


def render_settings_page() -> str:
    recipes = tuple((kind.recipe_section, kind.default_recipe) for kind in ANALYSES.values())
    return _SETTINGS + "".join(_render_settings(build_settings_model(tuple(ANALYSES), recipes), ""))


def _render_settings(model: type[BaseModel], prefix: str) -> Iterator[str]:
    nested = {
        name: type(field.default)
        for name, field in model.model_fields.items()
        if isinstance(field.default, BaseModel)
    }
    for name, field in model.model_fields.items():
        if name not in nested:
            default = (
                ""
                if field.default in (None, (), {})
                else f"`{to_json(field.default).strip(chr(34))}`"
            )
            yield f"| `{prefix}{name}` | {default} | {(field.description or '').rstrip('.')} |\n"
    for name, inner in nested.items():
        yield from _render_settings(inner, f"{name}.")


PAGES = {"tables.md": render_tables_page, "settings.md": render_settings_page}

if __name__ == "__main__":
    for name, render_page in PAGES.items():
        Path(__file__).with_name(name).write_text(render_page(), encoding="utf-8")
