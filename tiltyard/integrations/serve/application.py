"""`tiltyard serve`, and the same application for a RayService."""

import ipaddress
import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import Field

from tiltyard.cluster.private_ray import connected
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, require_extra
from tiltyard.integrations.serve.models import Models
from tiltyard.runs import approvals
from tiltyard.runs.outputs import location_of
from tiltyard.training.serving import model_loader
from tiltyard.workloads.artefact import ModelLoader, Signers

TOKEN = "TILTYARD_TOKEN"  # the environment variable
_LEAST_TOKEN = 16


class ServeConfig(Section):
    source: str
    trusted_key: str | None = None  # of a bundle
    any_signer: bool = False
    batch: int = Field(32, ge=1, le=4096)  # requests at once
    most_bytes: int = Field(2**22, ge=2**10, le=2**28)  # of a request
    gpus: float | None = Field(None, ge=0, le=1)  # by default one, if the cluster has any


def application(arguments: Mapping[str, Any]) -> Any:
    """For Ray Serve's `import_path`. A cluster listens beyond loopback, so it needs a token."""
    config, token = ServeConfig.read(arguments, "args"), _token(needed_for="a cluster")
    load = _loader(config, key_option="args.trusted_key", any_option="args.any_signer: true")
    return _application(config, load, token)


def serve(config: ServeConfig, host: str, port: int, tell: Callable[[str], object]) -> None:
    """Until it is interrupted."""
    require_extra("serve", "starlette", "uvicorn")
    token = _token(needed_for=None if _is_loopback(host) else f"--host {host}")
    port = _free(host, port)
    load = _loader(config, key_option="--trusted-key", any_option="--any-signer")
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Serve's, of Ray's
    with connected():
        from tiltyard.integrations.serve.deployment import run

        address = f"[{host}]" if ":" in host else host
        told = partial(tell, f"Serving {config.source} at http://{address}:{port}")
        run(_application(config, load, token), host, port, told)


def _loader(config: ServeConfig, *, key_option: str, any_option: str) -> ModelLoader:
    """Check the source here, since a replica's refusal would come with a trace."""
    signers = Signers(config.trusted_key, config.any_signer, (key_option, any_option))
    return model_loader(str(location_of(config.source)), signers)


def _open_in_replica(load: ModelLoader, approved: frozenset[str]) -> Models:
    """Open the models with this user's approvals, since a replica may not see the user's home."""
    approvals.adopt(approved)
    return Models(load)


def _application(config: ServeConfig, load: ModelLoader, token: str | None) -> Any:
    from tiltyard.integrations.serve.deployment import bound

    models = partial(_open_in_replica, load, approvals.approved_digests())
    return bound(models, token, config.batch, config.most_bytes, config.gpus)


def _token(needed_for: str | None) -> str | None:
    token = os.environ.get(TOKEN, "").strip() or None
    if needed_for and not token:
        raise BadInput(f"Others could reach {needed_for}: set a secret in {TOKEN} first.")
    if token and needed_for and len(token) < _LEAST_TOKEN:
        raise BadInput(f"{TOKEN} needs {_LEAST_TOKEN} characters at least.")
    return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _free(host: str, port: int) -> int:
    """Serve would try a port that is taken for minutes. 0 is any."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise BadInput(f"Cannot listen on {host}, port {port}: {error}") from None
