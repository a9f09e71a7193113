"""Stored models name `microlake.tasks.pyfunc` as their loader. Prefect tasks: `microlake_tasks`."""
