from .api.editing import write_label as write_label, write_override as write_override
from .api.inspection import list_files as list_files, predict as predict, read_frame as read_frame
from .api.pipeline import compare as compare, run as run, suggest as suggest
from .api.results import export as export, frame as frame, mask as mask, table as table
from .errors import MicrolakeError as MicrolakeError, UsageError as UsageError
from .results.outcome import Outcome as Outcome
