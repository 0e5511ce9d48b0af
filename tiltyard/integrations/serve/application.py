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
from tiltyard.integrations.serve.answering import Models, check_source, is_bundle_at
from tiltyard.monsters.runtime.bundle import Trust
from tiltyard.runs import approvals
from tiltyard.runs.outputs import location_of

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
    return _application(config, _trust(config, "args.trusted_key", "args.any_signer: true"), token)


def serve(config: ServeConfig, host: str, port: int, tell: Callable[[str], object]) -> None:
    """Until it is interrupted."""
    require_extra("serve", "starlette", "uvicorn")
    token = _token(needed_for=None if _is_loopback(host) else f"--host {host}")
    port = _free(host, port)
    trust = _trust(config, "--trusted-key", "--any-signer")
    check_source(str(location_of(config.source)), trust)  # a replica's refusal comes with a trace
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Serve's, of Ray's
    with connected():
        from tiltyard.integrations.serve.deployment import run

        address = f"[{host}]" if ":" in host else host
        told = partial(tell, f"Serving {config.source} at http://{address}:{port}")
        run(_application(config, trust, token), host, port, told)


def _trust(config: ServeConfig, key_option: str, any_option: str) -> Trust:
    """Read the key here, since a replica may run on a machine that lacks its file."""
    source = str(location_of(config.source))
    trust = Trust.of(config.trusted_key, config.any_signer)
    if is_bundle_at(source):
        trust.key_to_load(key_option, any_option)
    elif config.trusted_key is not None:
        raise BadInput(f"{key_option} checks a bundle's signature, and {source} is no bundle.")
    return trust


def _open_in_replica(source: str, trust: Trust, approved: frozenset[str]) -> Models:
    """Open the models with this user's approvals, since a replica may not see the user's home."""
    approvals.adopt(approved)
    return Models(source, trust)


def _application(config: ServeConfig, trust: Trust, token: str | None) -> Any:
    from tiltyard.integrations.serve.deployment import bound

    source = str(location_of(config.source))
    models = partial(_open_in_replica, source, trust, approvals.approved_digests())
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
