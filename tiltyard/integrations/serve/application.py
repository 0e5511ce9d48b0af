"""`tiltyard serve`, the same application for a RayService, and the models that both route to."""

import ipaddress
import os
import socket
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import Field

from tiltyard.cluster.private_ray import connected, has_user_cluster
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, require_extra, unknown_name
from tiltyard.runs import approvals
from tiltyard.runs.store import location_of
from tiltyard.training.serving import model_loader
from tiltyard.workloads.serving import ModelLoader, RequestBody, ServingModel, Signers

TOKEN = "TILTYARD_TOKEN"  # the environment variable
_MIN_TOKEN_LENGTH = 16


class ServeConfig(Section):
    """The options of `tiltyard serve`, which are also the `args` of a RayService."""

    source: str
    trusted_key: str | None = None  # of a bundle
    any_signer: bool = False
    batch: int = Field(32, ge=1, le=4096)  # requests at once
    most_bytes: int = Field(2**22, ge=2**10, le=2**28)  # of a request
    gpus: float | None = Field(None, ge=0, le=1)  # by default one, if the cluster has any


def application(arguments: Mapping[str, Any]) -> Any:
    """Build the application for Ray Serve's `import_path`. On a cluster it needs a token."""
    config, token = ServeConfig.read(arguments, "args"), _token(needed_for="a cluster")
    load = _loader(config, key_option="args.trusted_key", any_option="args.any_signer: true")
    return _application(config, load, token)


def serve(config: ServeConfig, host: str, port: int, log: Callable[[str], object]) -> None:
    """Serve a run or a bundle until interrupted. `log` is told the address once it is ready.

    Ray Serve's proxy costs several times what a small model does, so only a cluster gets one.
    """
    require_extra("serve", "starlette", "uvicorn")
    from tiltyard.integrations.serve.server import Limits, Server, run_here

    token = _token(needed_for=None if _is_loopback(host) else f"--host {host}")
    with _listen(host, port) as listener:
        port, address = listener.getsockname()[1], f"[{host}]" if ":" in host else host
        ready = partial(log, f"Serving {config.source} at http://{address}:{port}")
        load = _loader(config, key_option="--trusted-key", any_option="--any-signer")
        if not has_user_cluster():
            limits = Limits(config.batch, config.most_bytes)
            return run_here(Server(ModelRouter(load), token, limits), listener, ready)
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Serve causes Ray's own.
    with connected():
        from tiltyard.integrations.serve.deployment import run_on_cluster

        return run_on_cluster(_application(config, load, token), host, port, ready)


def _loader(config: ServeConfig, *, key_option: str, any_option: str) -> ModelLoader:
    """Check the source here, since a replica's refusal would come with a trace."""
    signers = Signers(config.trusted_key, config.any_signer, (key_option, any_option))
    return model_loader(str(location_of(config.source)), signers)


def _application(config: ServeConfig, load: ModelLoader, token: str | None) -> Any:
    from tiltyard.integrations.serve.deployment import bind
    from tiltyard.integrations.serve.server import Limits

    models = partial(ModelRouter, load, approvals.approved_digests())
    return bind(models, token, Limits(config.batch, config.most_bytes), config.gpus)


def _token(needed_for: str | None) -> str | None:
    token = os.environ.get(TOKEN, "").strip() or None
    if needed_for and not token:
        raise BadInput(f"Others could reach {needed_for}: set a secret in {TOKEN} first.")
    if token and needed_for and len(token) < _MIN_TOKEN_LENGTH:
        raise BadInput(f"{TOKEN} needs {_MIN_TOKEN_LENGTH} characters at least.")
    return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    """Take the port, or any free one for 0. Ray Serve would retry a taken one for minutes."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise BadInput(f"Cannot listen on {host}, port {port}: {error}") from None


class ModelRouter:
    """A server's models, by family. A bad request is refused alone, and the others are answered."""

    def __init__(self, load: ModelLoader, approved: frozenset[str] = frozenset()) -> None:
        approvals.adopt(approved)  # A replica may not see the user's home, which has them.
        self._models = load()
        self.device = next(iter(self._models.values())).device

    def __call__(
        self, requests: Sequence[tuple[str, RequestBody]]
    ) -> list[dict[str, Any] | Exception]:
        answers: list[Any] = [None] * len(requests)
        groups = defaultdict[tuple[str, str], dict[int, Any]](dict)
        for index, (route, body) in enumerate(requests):
            try:
                family = self._family(body.get("policy", body.get("family")))
                request = self._models[family].read(route, body)
                groups[family, route][index] = request
            except BadInput as error:
                answers[index] = error
            except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
                answers[index] = BadInput(f"The request cannot be read: {error!a:.200}")
        for (family, route), group in groups.items():
            results = _answer_batch(self._models[family], route, list(group.values()))
            for index, answer in zip(group, results, strict=True):
                answers[index] = answer
        return answers

    def _family(self, name: object) -> str:
        if name is None and len(self._models) == 1:
            return next(iter(self._models))
        if (family := str(name).lower()[:80]) not in self._models:
            raise unknown_name("family or policy", family, filter(None, self._models))
        return family


def _answer_batch(model: ServingModel, route: str, requests: list[Any]) -> list[Any]:
    """Answer the requests together. Should the model fail, each is tried alone."""
    try:
        return model.answer(route, requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
    return [_answer_batch(model, route, [request])[0] for request in requests]
