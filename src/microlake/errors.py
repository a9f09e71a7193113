"""Errors that users see without a traceback. Each names the record, the value and the remedy."""

import difflib
from collections.abc import Iterable


class MicrolakeError(Exception):
    """The work failed, for the reason in the message."""

    exit_status = 1


class UsageError(MicrolakeError):
    """The command, the settings, the sheet or the labels as a whole are invalid."""

    exit_status = 2


class NoLabelsError(UsageError):
    """The study has neither labels nor a model."""


class BadFileError(MicrolakeError):
    """One file is unusable. It is rejected and not retried; the other files are processed."""


def to_user_error(error: Exception) -> MicrolakeError:
    """Return `error`, or a MicrolakeError that describes it and says how to continue."""
    if isinstance(error, MicrolakeError):
        return error
    cause = f"{type(error).__name__}: {str(error)[:1000]}"
    if is_disk_full(error):
        cause = "The disk is full. Free some space for the workspace and the results."
    return MicrolakeError(
        f"{cause}\nFinished work is kept. Run again to continue; MICROLAKE_DEBUG=1 shows details."
    )


def is_disk_full(error: BaseException) -> bool:
    """Match the message, since Delta, SQLite and the object store have no common error type."""
    phrases = ("No space left", "disk is full", "not enough space")
    return any(phrase in str(error) for phrase in phrases)


def suggest_match(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" with the closest of `choices` to `name`, or ""."""
    matches = difflib.get_close_matches(name, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def require_choice(noun: str, name: str, choices: Iterable[str]) -> None:
    """Raise UsageError unless `name` is one of `choices`. `noun` says what is chosen."""
    if name not in (choices := list(choices)):
        hint = suggest_match(name, choices) or f" Choose from: {', '.join(choices)}."
        raise UsageError(f"There is no {noun} {name!r}.{hint}")
