"""Validate a batch against its table's declaration with Great Expectations."""

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from microlake_lake.declaration import Table

# Great Expectations keeps its current context in a global, so validations are serialized.
_CONTEXT_LOCK = threading.Lock()


@dataclass(frozen=True)
class BatchValidation:
    table: str
    row_count: int
    expectation_count: int
    # One phrase per expectation that the batch failed.
    failures: list[str]


def validate_batch(table: Table, batch: pl.DataFrame) -> BatchValidation:
    """Check the columns, the key and the rules of `table` on `batch`."""
    if batch.is_empty():
        return BatchValidation(table.name, 0, 0, [])
    import great_expectations as gx
    from great_expectations.data_context.types.base import (
        DataContextConfig,
        InMemoryStoreBackendDefaults,
        ProgressBarsConfig,
    )

    with _CONTEXT_LOCK:
        config = DataContextConfig(
            store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=ProgressBarsConfig(globally=False),
        )
        context = gx.get_context(config, mode="ephemeral")
        asset = context.data_sources.add_pandas("lake").add_dataframe_asset(table.name)
        rows = asset.add_batch_definition_whole_dataframe("batch").get_batch(
            {"dataframe": _select_checked_values(table, batch).to_pandas()}
        )
        suite = gx.ExpectationSuite(table.name, expectations=list(_build_expectations(table)))
        results = rows.validate(suite, result_format="BASIC").results
    failures = [_describe_failure(result) for result in results if not result.success]
    return BatchValidation(table.name, batch.height, len(results), failures)


def _select_checked_values(table: Table, batch: pl.DataFrame) -> pl.DataFrame:
    """An expectation takes milliseconds, so all required columns share the one on `blank`."""
    required = [column.name for column in table.columns if not column.nullable]
    return batch.select(
        *(column.name for column in table.columns if column.allowed or column.minimum is not None),
        *(rule.expression.cast(pl.Float64).alias(rule.description) for rule in table.rules),
        row_key=pl.struct("study", *table.key).rank("dense"),
        blank=pl.coalesce(pl.when(pl.col(name).is_null()).then(pl.lit(name)) for name in required),
    )


def _build_expectations(table: Table) -> Iterator[Any]:
    from great_expectations import expectations as expect

    def expect_between(column: str, low: float | None, high: float | None, description: str) -> Any:
        # Finite default bounds reject infinities.
        low = -sys.float_info.max if low is None else low
        high = sys.float_info.max if high is None else high
        return expect.ExpectColumnValuesToBeBetween(
            column=column, min_value=low, max_value=high, description=description
        )

    key = ", ".join(("study", *table.key))
    yield expect.ExpectColumnValuesToBeUnique(column="row_key", description=f"one row per {key}")
    yield expect.ExpectColumnValuesToBeNull(
        column="blank", description="no required column is blank"
    )
    for column in table.columns:
        name, low, high = column.name, column.minimum, column.maximum
        if column.allowed:
            description = f"{name} is one of {', '.join(column.allowed)}"
            yield expect.ExpectColumnValuesToBeInSet(
                column=name, value_set=list(column.allowed), description=description
            )
        if low is not None:
            bounds = f"at least {low:g}" if high is None else f"from {low:g} to {high:g}"
            yield expect_between(name, low, high, f"{name} is {bounds}")
    for rule in table.rules:
        yield expect_between(rule.description, rule.minimum, rule.maximum, rule.description)


def _describe_failure(result: Any) -> str:
    description, details = result.expectation_config.description, result.result
    if "unexpected_count" not in details:
        return f"{description} (it could not be checked)"
    count, example = details["unexpected_count"], details["partial_unexpected_list"][0]
    return f"{description} (rows that break this: {count}; the first has {example})"
