"""Whether a cluster can ever hold a run's roles."""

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

Resources = Mapping[str, float]

_NODE_TYPE = "ray.io/node-group"  # a label that only a launcher or KubeRay gives
_MOST_NODES = 10_000
_ROUNDING = 1e-6
_QUIET_SECONDS = 60


def check_room(roles: Sequence[Role], *, is_private: bool = False) -> str | None:
    """Refuses what can never be met. Where the autoscaler may meet it, returns a note."""
    wanted = [role for role in roles if role.resources]
    nodes = [node for node in ray.nodes() if node["Alive"]] if wanted else []
    present = [node["Resources"] for node in nodes]
    if fits(wanted, present):
        return None
    asked = f"The run asks for {_describe_roles(wanted)}"
    there = f"{asked}, and the cluster has {_describe_nodes(present, wanted)}"
    if is_private:
        raise _refusal(there)
    if possible := _launchable(Path.home() / "ray_bootstrap_config.yaml"):
        if not fits(wanted, possible):
            raise _refusal(
                f"{asked}, and the cluster can grow to {_describe_nodes(possible, wanted)}"
            )
    elif not any(_NODE_TYPE in node["Labels"] for node in nodes):
        raise _refusal(there)
    return f"{there}. Waiting for the autoscaler."


def fits(roles: Sequence[Role], nodes: Sequence[Resources]) -> bool:
    """Each role goes to the first node with room, and those that need a GPU choose first."""
    free = [Counter(node) for node in nodes]
    for role in sorted(roles, key=lambda role: -role.resources.get("GPU", 0)):
        needs = role.resources.items()
        roomy = (node for node in free if all(node[name] + _ROUNDING >= n for name, n in needs))
        if (node := next(roomy, None)) is None:
            return False
        node.subtract(role.resources)
    return True


def _launchable(config_path: Path) -> list[Resources]:
    """The nodes that `ray up`'s config allows. Its copy on the head has their sizes."""
    config: Any = yaml.safe_load(config_path.read_bytes()) if config_path.is_file() else {}
    return [
        kind.get("resources", {})
        for name, kind in config.get("available_node_types", {}).items()
        for _ in range(
            min(_MOST_NODES, kind.get("max_workers", config.get("max_workers", _MOST_NODES)))
            + (name == config.get("head_node_type"))
        )
    ]


def _describe_roles(roles: Sequence[Role]) -> str:
    kinds = Counter((role.name, role.needs) for role in roles)
    return " and ".join(
        f"{count} {name}s with {needs} each" if count > 1 else f"a {name} with {needs}"
        for (name, needs), count in kinds.items()
    )


def _describe_nodes(nodes: Sequence[Resources], roles: Sequence[Role]) -> str:
    names = dict.fromkeys(name for role in roles for name in role.resources)
    sizes = Counter(describe_resources({name: one.get(name, 0) for name in names}) for one in nodes)
    return " and ".join(f"{n} node{'s' * (n > 1)} with {size}" for size, n in sizes.items())


def _refusal(shortage: str) -> BadInput:
    return BadInput(
        f"{shortage}. Add nodes, or change what asks: collect.actors, collect.cpus, collect.gpus, "
        "collect.resources, learner.count and learner.device."
    )


def measure_gpu(share: float) -> GPU:
    """Measure a GPU that Ray hands out, in a process that ends and so keeps nothing on it."""
    asking = [Role("language model", object, 0, resources={"GPU": share})]
    if trial := ray.util.get_current_placement_group():
        if not fits(asking, trial.bundle_specs):
            raise BadInput("This trial has reserved no GPU.")
    elif wait := check_room(asking):
        warnings.warn(wait, stacklevel=1)
    release_memory()  # the driver may have run a model on that GPU itself
    measured = ray.remote(num_cpus=0, num_gpus=share, max_calls=1)(_measure).remote()
    if not ray.wait([measured], timeout=_QUIET_SECONDS)[0]:
        warnings.warn("Waiting for a free GPU. `ray status` shows what is in use.", stacklevel=1)
    try:
        gpu: GPU = ray.get(measured)
    except RayError as error:
        raise RunFailed(f"torch cannot use the cluster's GPU: {error}") from None
    return gpu


def _measure() -> GPU:
    return GPU.measure()
