"""HTML pages that need nothing but themselves. A page's template extends `page.html`."""

import base64
import functools
import hashlib
from pathlib import Path

import jinja2

from zicato.base.redact import redact
from zicato.base.text import count, one_line, printable
from zicato.reports import figures

TEMPLATES = Path(__file__).with_name("templates")


def render_page(template: Path, *, script: str = "", **context: object) -> str:
    """Every value is escaped, and the page's policy lets only `script` run and nothing load."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _environment(template.parent).get_template(template.name)
    return page.render(script=script, digest=digest, **context)


@functools.cache  # to compile a template takes longer than to fill it
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = [
        count,
        one_line,
        figures.dollars,
        figures.duration,
        figures.figure,
        figures.moment,
        figures.with_interval,
    ]
    environment.filters |= {helper.__name__: helper for helper in helpers}
    return environment


def _as_text(value: object) -> object:
    # Markup is a subclass of str, and has been made safe already.
    return printable(redact(value)) if type(value) is str else value
