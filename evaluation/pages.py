"""Writing `metrics.json`, and one HTML page with no script and no outside file. The templates escape all text."""

import base64
import json
import os
from pathlib import Path
from typing import Any

import jinja2

from ..core.files import write
from ..core.run_record import METRICS, REPORT

_TEMPLATES = Path(__file__).with_name("templates")


def write_page(out: Path, template: str, metrics: dict[str, Any], **shown: Any) -> None:
    page = render(_TEMPLATES / template, **shown)
    write(out / METRICS, json.dumps(metrics, indent=1))
    write(out / REPORT, page)


def render(template: Path, **shown: Any) -> str:
    """Any `template` may extend page.html."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "formatted": format,
        "base64": lambda content: base64.b64encode(content).decode(),
        "file_name": os.path.basename,
    }
    return environment.get_template(template.name).render(**shown)
