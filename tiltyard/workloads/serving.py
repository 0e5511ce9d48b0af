"""What a workload gives to a server, and the checks of a request that its models share."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array

MAX_ROWS = 1024  # observations in a request

RequestBody = Mapping[str, Any]


class ServingModel(Protocol):
    """A trained model that answers requests in batches."""

    device: str

    def read(self, route: str, body: RequestBody) -> Any:
        """Check one request, and return it in the form that `answer` takes. Raise `BadInput`."""

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        """Return the answer to each of the requests that `read` has accepted."""


def require_route(own: str, route: str) -> None:
    """Refuse a request to any route but the model's `own`."""
    if route != own:
        raise BadInput(f"This model answers at /v1/{own}, not /v1/{route}.")


def read_observations(body: RequestBody) -> list[Any]:
    """Return a request's list of observations, within the limit on their number."""
    listed = body.get("observations")
    if not (isinstance(listed, list) and 0 < len(listed) <= MAX_ROWS):
        raise BadInput(f"observations should be a list of 1 to {MAX_ROWS:,}.")
    return listed


def join_requests(requests: Sequence[tuple[Array, ...]]) -> list[Array]:
    """Concatenate the requests' arrays into one batch."""
    return [np.concatenate(column) for column in zip(*requests, strict=True)]


def split_actions(
    actions: list[Any], requests: Sequence[tuple[Array, ...]]
) -> list[dict[str, Any]]:
    """Divide a batch's actions into an answer for each request."""
    ends = np.cumsum([0, *(len(request[0]) for request in requests)]).tolist()
    return [{"actions": actions[start:end]} for start, end in pairwise(ends)]
