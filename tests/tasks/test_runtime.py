import errno
import sqlite3

import pytest
from deltalake.exceptions import CommitFailedError
from mlflow.exceptions import RestException
from obstore.exceptions import GenericError

from microlake.errors import BadFileError
from microlake_tasks.runtime import is_transient_error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionResetError(), True),
        (CommitFailedError("conflict"), True),
        (GenericError("timeout"), True),
        (RestException({"error_code": "INTERNAL_ERROR"}), True),
        (sqlite3.OperationalError("database is locked"), True),
        (sqlite3.OperationalError("database or disk is full"), False),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (PermissionError(), False),
        (BadFileError("damaged"), False),
        (type("OperationalError", (Exception,), {})(), False),
    ],
)
def test_only_storage_errors_are_retried(error, expected):
    assert is_transient_error(error) is expected
