"""What the page may ask. Each public method of a class here is the route `/api/NAME`."""

from typing import Annotated, Any

from pydantic import Field

JsonObject = dict[str, Any]
Index = Annotated[int, Field(ge=0)]
