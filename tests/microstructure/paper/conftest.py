import pytest
from joblib import parallel_config


@pytest.fixture(autouse=True)
def sequential_backend():
    """Starting workers would take longer than these searches."""
    with parallel_config("sequential"):
        yield
