"""An export's own page, with the lines that run it."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from .graphs import Graph

README = "README.md"


def render_readme(record: dict[str, Any], graph: Graph) -> str:
    """Class names stay in the record: they are the user's text, and this page is code."""
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    template = environment.from_string(files(__package__).joinpath("readme.md.jinja").read_text(encoding="utf-8"))
    return template.render({"task": None} | record, side=graph.side, processor=graph.processor)
