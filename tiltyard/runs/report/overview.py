"""The page of a run with stages: how each went, with a link to its own report."""

from collections.abc import Mapping
from typing import Any

from tiltyard.runs.report.page import template
from tiltyard.runs.report.side_by_side import COLUMNS, cells


def render_overview(name: str, status: Mapping[str, Any]) -> str:
    return template("overview.html").render(name=name, status=status, columns=COLUMNS, cells=cells)
