"""The server side of the page's views. Each public method of a `*Routes` class is `/api/NAME`."""

from typing import Annotated, Any

from pydantic import Field

Json = dict[str, Any]
Index = Annotated[int, Field(ge=0)]
