"""The command line."""

import io
import os
import signal
import sys

from microlake.errors import MicrolakeError, to_user_error


def main() -> None:
    from microlake.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Printing µ to a log in a legacy encoding must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except Exception as error:
        if os.environ.get("MICROLAKE_DEBUG") and not isinstance(error, MicrolakeError):
            raise
        failure = to_user_error(error)
        print(f"Error: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
