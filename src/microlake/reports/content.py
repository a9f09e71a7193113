"""The inputs of a report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from microlake.reports.blocks import Block, Section
from microlake.reports.images import AnnotatedImage
from microlake.reports.tables import Tables


@dataclass(frozen=True)
class ModelSummary:
    name: str
    version: str
    is_starter: bool
    # The scores come from data that shares a video or an image with training.
    is_optimistic: bool
    protocol: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class ReportLayout:
    """The parts of a report that depend on the analysis."""

    title: str
    # What one source is called, such as "video".
    source_noun: str
    build_headline: Callable[[Tables], list[str]]
    build_sections: Callable[[ReportContent], list[Section]]
    # Returns the badge beside the headline, such as "pass".
    get_verdict: Callable[[Tables], str | None] = lambda _: None
    list_cautions: Callable[[Tables], list[str]] = lambda _: []
    # Returns the blocks that follow the model's scores.
    build_validation: Callable[[Tables], list[Block]] = lambda _: []
    # Returns the title above the flags from the source count. Default: "2 flagged images".
    format_flag_title: Callable[[int], str] | None = None
    # Follows the caution about the model's diameter error.
    diameter_error_note: str = ""


@dataclass(frozen=True, eq=False)
class ReportContent:
    study: str
    layout: ReportLayout
    tables: Tables
    # Iterated once. The frames of a video are consecutive.
    images: Iterable[AnnotatedImage]
    phases: list[str]
    model: ModelSummary
    provenance: dict[str, str]
    notes: list[str]
    align_um: float
