"""Render a study's report as one self-contained HTML page."""

import base64
import hashlib
import re
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from microlake.reports import evidence
from microlake.reports.blocks import Figure
from microlake.reports.content import ReportContent
from microlake.reports.formatting import DASH, format_count, sanitize_xml_text
from microlake.reports.headline import compose_headline
from microlake.reports.plotting import render_svg
from microlake.reports.thumbnails import OUTLINE_COLOUR, PHASE_OPACITY

# A line must not break inside a number, or before its unit.
_NON_BREAKING_SPACE = re.compile(" (?=×|(m²/s|°C|µm|px|kJ/mol|s)\\b)|(?<=×) ")


@dataclass(frozen=True)
class Report:
    html: str
    # SVG text by file name. The names are valid on any file system.
    figures: dict[str, str]


def render_report(content: ReportContent) -> Report:
    """Return the page and its figures. The output is deterministic."""
    environment, figures = _create_environment(), dict[str, str]()

    def add_figure(figure: Figure) -> tuple[int, str, Markup]:
        words = re.findall("[a-z0-9]+", figure.name.lower())
        name = f"{len(figures) + 1:02}-{'-'.join(words)[:60]}.svg"
        figures[name] = render_svg(figure.chart, figure.caption, id_salt=name)
        return len(figures), name, Markup(figures[name])

    layout, results = content.layout, content.tables["results"]
    flagged = results.filter("flagged", exclude=False).sort("source").to_dicts()
    flag_title = format_count(len(flagged), f"flagged {layout.source_noun}")
    if layout.format_flag_title:
        flag_title = layout.format_flag_title(len(flagged))
    script = environment.get_template("page.js").render()
    html = environment.get_template("page.html").render(
        content=content,
        source_count=format_count(len(results), layout.source_noun),
        model="the starter model" if content.model.is_starter else f"model {content.model.name}",
        sentences=compose_headline(layout, content.tables),
        verdict=layout.get_verdict(content.tables),
        flagged=flagged,
        flag_title=flag_title,
        cautions=evidence.list_cautions(content),
        sections=[*layout.build_sections(content), *evidence.build_sections(content)],
        add_figure=add_figure,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return Report(sanitize_xml_text(html), figures)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("microlake.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(outline_colour=OUTLINE_COLOUR, opacity=PHASE_OPACITY, dash=DASH)
    environment.filters |= {
        "get_macro_name": lambda block: f"render_{type(block).__name__.lower()}",
        "escape_css": lambda text: "".join(f"\\{ord(character):06x}" for character in text),
        "protect_spaces": lambda text: _NON_BREAKING_SPACE.sub("\u00a0", text),
    }
    return environment
