"""Checks that a cluster has the resources that a run's roles reserve, and measures its GPU."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.exceptions import RayError

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.loop.backend import Role, describe_resources
from tiltyard.policies.gpu import GPU, release_memory

_Resources = Mapping[str, float]

_NODE_TYPE = "ray.io/node-group"  # Only a launcher or KubeRay gives this label.
_MAX_NODES = 10_000
_ROUNDING = 1e-6
_WARN_AFTER_SECONDS = 60


def check_resources(roles: Sequence[Role], *, is_private: bool = False) -> str | None:
    """Refuse requests that can never be met. Return a note if they must wait for the autoscaler."""
    wanted = [role for role in roles if role.resources]
    nodes = [node for node in ray.nodes() if node["Alive"]] if wanted else []
    present = [node["Resources"] for node in nodes]
    if _fits(wanted, present):
        return None
    asked = f"The run asks for {_describe_roles(wanted)}"
    shortage = f"{asked}, and the cluster has {_describe_nodes(present, wanted)}"
    if is_private:
        raise _shortage_error(shortage)
    if possible := _launchable_nodes(Path.home() / "ray_bootstrap_config.yaml"):
        if not _fits(wanted, possible):
            raise _shortage_error(
                f"{asked}, and the cluster can grow to {_describe_nodes(possible, wanted)}"
            )
    elif not any(_NODE_TYPE in node["Labels"] for node in nodes):
        raise _shortage_error(shortage)
    return f"{shortage}. Waiting for the autoscaler."


def _fits(roles: Sequence[Role], nodes: Sequence[_Resources]) -> bool:
    """Place each role on the first node that can hold it, starting with those that need a GPU."""
    free = [Counter(node) for node in nodes]
    for role in sorted(roles, key=lambda role: -role.resources.get("GPU", 0)):
        needs = role.resources.items()
        candidates = (
            node for node in free if all(node[name] + _ROUNDING >= n for name, n in needs)
        )
        if (node := next(candidates, None)) is None:
            return False
        node.subtract(role.resources)
    return True


def _launchable_nodes(config_path: Path) -> list[_Resources]:
    """Return the nodes that `ray up`'s config allows. Its copy on the head has their sizes."""
    config: Any = yaml.safe_load(config_path.read_bytes()) if config_path.is_file() else {}
    return [
        kind.get("resources", {})
        for name, kind in config.get("available_node_types", {}).items()
        for _ in range(
            min(_MAX_NODES, kind.get("max_workers", config.get("max_workers", _MAX_NODES)))
            + (name == config.get("head_node_type"))
        )
    ]


def _describe_roles(roles: Sequence[Role]) -> str:
    kinds = Counter((role.name, role.needs) for role in roles)
    return " and ".join(
        f"{count} {name}s with {needs} each" if count > 1 else f"a {name} with {needs}"
        for (name, needs), count in kinds.items()
    )


def _describe_nodes(nodes: Sequence[_Resources], roles: Sequence[Role]) -> str:
    names = dict.fromkeys(name for role in roles for name in role.resources)
    sizes = Counter(describe_resources({key: node.get(key, 0) for key in names}) for node in nodes)
    return " and ".join(f"{n} node{'s' * (n > 1)} with {size}" for size, n in sizes.items())


def _shortage_error(shortage: str) -> BadInput:
    return BadInput(
        f"{shortage}. Add nodes, or change what asks: collect.actors, collect.cpus, collect.gpus, "
        "collect.resources, learner.count and learner.device."
    )


def measure_gpu(share: float) -> GPU:
    """Measure a GPU that Ray hands out, in a process that ends and so keeps nothing on it."""
    roles = [Role("language model", object, 0, resources={"GPU": share})]
    if trial := ray.util.get_current_placement_group():
        if not _fits(roles, trial.bundle_specs):
            raise BadInput("This trial has reserved no GPU.")
    elif wait := check_resources(roles):
        warnings.warn(wait, stacklevel=1)
    release_memory()  # The driver may have run a model on that GPU itself.
    measured = ray.remote(num_cpus=0, num_gpus=share, max_calls=1)(_measure).remote()
    if not ray.wait([measured], timeout=_WARN_AFTER_SECONDS)[0]:
        warnings.warn("Waiting for a free GPU. `ray status` shows what is in use.", stacklevel=1)
    try:
        gpu: GPU = ray.get(measured)
    except RayError as error:
        raise RunFailed(f"torch cannot use the cluster's GPU: {error}") from None
    return gpu


def _measure() -> GPU:
    return GPU.measure()
