"""The studio's plots, drawn by the report's chart engine and sent as trees of elements."""

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from tiltyard.runs.report.charts import Series, overlay_chart
from tiltyard.runs.report.history import Floats
from tiltyard.runs.report.page import template


def draw_plot(curves: Mapping[int, Floats], *, is_histogram: bool = False) -> dict[str, Any]:
    """Return the plot of curves that are keyed by their place among the colours.

    The page never parses text, so it is given each element as [tag, attributes, *children].
    """
    series = [Series("", str(place), points) for place, points in curves.items()]
    chart = overlay_chart(series, is_histogram=is_histogram)
    macros: Any = template("charts.html").module
    markup = macros.plot(chart, "", readings=False)
    element = _tree(ElementTree.fromstring(markup))
    return {"element": element, "places": list(curves), "end": float(chart.x.high)}


def _tree(element: ElementTree.Element) -> list[Any]:
    return [element.tag, element.attrib, (element.text or "").strip(), *map(_tree, element)]
