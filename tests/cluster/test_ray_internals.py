"""The private names of Ray's in `ray_internals.py`. A failure here means that Ray has changed."""

import inspect
import pkgutil
import re

import pytest

from tiltyard.cluster import ray_internals

NODE, WORKER = "ray._private.node:Node", "ray._private.worker:"
REGISTRY = "ray.tune.registry:_global_registry"
# A patch takes effect only while Ray still looks the name up. So each is listed with its user.
PATCHED = {
    "ray._private.ray_constants:ENABLE_RAY_CLUSTER": "ray._private.services:get_node_ip_address",
    f"{NODE}.start_monitor": f"{NODE}.start_head_processes",
    f"{NODE}.start_api_server": f"{NODE}.start_head_processes",
    "ray._private.services:ConsolePopen": "ray._private.services:start_ray_process",
    "ray._private.utils:set_sigterm_handler": f"{WORKER}init",
    f"{WORKER}print_to_stdstream": f"{WORKER}listen_error_messages",
    "ray.serve._private.replica:add_port_to_grpc_server": "ray.serve._private.replica:Replica",
    f"{REGISTRY}._to_flush": f"{REGISTRY}.flush_values",
    f"{REGISTRY}._prefix": "ray.tune.registry:_Registry",
}
READ = [
    "ray._private.ray_constants:RAY_DISABLE_FAILURE_SIGNAL_HANDLER",  # Compiled code uses it.
    "ray._private.parameter:RayParams",
    "ray._private.state:actors",
    f"{NODE}.node_ip_address",
    f"{NODE}.node_manager_port",
    f"{WORKER}global_worker.node",
    f"{WORKER}global_worker.get_out_file_path",
    f"{WORKER}global_worker.get_err_file_path",
    "ray.actor:ActorHandle._get_local_state",
    "ray.actor:ActorHandle._actor_id",
    "ray.core.generated.gcs_pb2:ActorTableData.ActorState",
    f"{REGISTRY}.contains",
    f"{REGISTRY}.get",
    "ray.train._internal.storage:StorageContext.trial_fs_path",
]
SET_BY_CONSTRUCTOR = {"all_processes": NODE, "_storage": "ray.tune:Trainable"}


def source_of(name):
    return inspect.getsource(pkgutil.resolve_name(name))


@pytest.mark.parametrize("name", [*PATCHED, *READ])
def test_ray_still_has_the_name(name):
    pkgutil.resolve_name(name)


@pytest.mark.parametrize(("name", "user"), PATCHED.items())
def test_ray_still_uses_what_is_patched(name, user):
    assert re.split("[.:]", name)[-1] in source_of(user)


@pytest.mark.parametrize(("attribute", "owner"), SET_BY_CONSTRUCTOR.items())
def test_ray_still_sets_the_attribute(attribute, owner):
    assert f"self.{attribute}" in source_of(f"{owner}.__init__")


def test_a_patch_is_undone_after_an_error():
    original = pkgutil.resolve_name(f"{NODE}.start_monitor")
    with pytest.raises(ZeroDivisionError), ray_internals.without_autoscaler_or_dashboard():
        _ = 1 / 0
    assert pkgutil.resolve_name(f"{NODE}.start_monitor") is original
