"""Models in MLflow: the registry, training runs, promotion and candidates."""
