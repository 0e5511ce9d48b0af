"""What a workload gives to a server: its models, and the artefacts that stand in for runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.plugins import load_plugin, manifests

if TYPE_CHECKING:  # A server of bundles loads no torch.
    from tiltyard.actors.evaluator import Evaluation

MAX_ROWS = 1024  # observations in a request

RequestBody = Mapping[str, Any]


class ServingModel(Protocol):
    """A trained model that answers requests in batches."""

    device: str

    def read(self, route: str, body: RequestBody) -> Any:
        """Check one request, and return it in the form that `answer` takes. Raise `BadInput`."""

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        """Return the answer to each of the requests that `read` has accepted."""


ModelLoader = Callable[[], dict[str, ServingModel]]  # by family, or one under the name ""


@dataclass(frozen=True)
class Signers:
    """Whose signed artefacts a server may load, and what the user calls the two options."""

    trusted_key: str | None = None
    any_signer: bool = False
    option_names: tuple[str, str] = ("trusted_key", "any_signer")

    def refuse_key(self, source: str) -> None:
        """Refuse a trusted key for something that carries no signature."""
        if self.trusted_key is not None:
            raise BadInput(
                f"{self.option_names[0]} checks a bundle's signature, and {source} is no bundle."
            )


@dataclass(frozen=True)
class Artefact:
    """A folder that `eval` or `serve` may be given in place of a run."""

    source: str

    def evaluate(self, overrides: dict[str, Any], *, has_options: bool) -> "Evaluation":
        """Score it. `has_options` says that a baseline, a video or a checkpoint was asked for."""
        raise BadInput(f"{self.source} is no run, and cannot be evaluated.")

    def model_loader(self, signers: Signers) -> ModelLoader:
        """Refuse what may not be loaded, and return a function that loads it in a replica."""
        raise BadInput(f"{self.source} has no weights, and cannot be served.")


def find_artefact(source: str) -> Artefact | None:
    """Ask each workload that stores artefacts whether `source` is one of its own."""
    finders = (load_plugin(manifest.artefacts) for manifest in manifests() if manifest.artefacts)
    return next(filter(None, (find(source) for find in finders)), None)


def require_route(expected: str, route: str) -> None:
    """Refuse a request to any route but the one at which the model answers."""
    if route != expected:
        raise BadInput(f"This model answers at /v1/{expected}, not /v1/{route}.")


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
