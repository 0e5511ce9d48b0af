"""The server side of the page's views. Each public method of a `*Routes` class is `/api/NAME`."""

from collections.abc import Mapping
from typing import Annotated, Any
from xml.etree import ElementTree

from pydantic import Field

from tiltyard.runs.report.charts import Series, overlay_chart
from tiltyard.runs.report.history import Floats
from tiltyard.runs.report.page import template

Json = dict[str, Any]
Index = Annotated[int, Field(ge=0)]


def draw_plot(curves: Mapping[int, Floats], *, is_histogram: bool = False) -> Json:
    """Plot curves, which are keyed by their colour's index, with the report's chart engine.

    The page never parses text, so it is given each element as [tag, attributes, *children].
    """
    series = [Series("", str(colour), points) for colour, points in curves.items()]
    chart = overlay_chart(series, is_histogram=is_histogram)
    macros: Any = template("charts.html").module
    markup = macros.plot(chart, "", readings=False)
    element = _tree(ElementTree.fromstring(markup))
    return {"element": element, "places": list(curves), "end": float(chart.x.high)}


def _tree(element: ElementTree.Element) -> list[Any]:
    return [element.tag, element.attrib, (element.text or "").strip(), *map(_tree, element)]
