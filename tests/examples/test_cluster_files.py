"""The cluster files, against their schemas. No test starts a cluster from them."""

import shlex
from typing import Any, Literal

import kubernetes_validate
import pydantic
import pytest
import yaml
from ray._common.utils import import_attr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.runtime_env import RuntimeEnv
from ray.serve.schema import ServeDeploySchema

from tests.running import ROOT
from tiltyard.integrations.serve.application import ServeConfig, application
from tiltyard.integrations.serve.deployment import NAME
from tiltyard.training.keys import nest, read_overrides
from tiltyard.training.recipe import find_recipe, read_recipe
from tiltyard.workloads.base import build_workload

FILES = ROOT / "examples/cluster"


def read(name):
    return yaml.safe_load((FILES / name).read_text())


def fields(**kinds):
    config = pydantic.ConfigDict(extra="forbid", strict=True)
    return pydantic.create_model("Fields", __config__=config, **kinds)


# The fields that the example uses, with the types that KubeRay's API gives them in
# ray-operator/apis/ray/v1/. Its own schema, the CRD, is in no Python package.
GROUP = {"rayStartParams": dict[str, str], "template": dict[str, Any]}
RAY_JOB = fields(
    apiVersion=Literal["ray.io/v1"],
    kind=Literal["RayJob"],
    metadata=dict[str, Any],
    spec=fields(
        entrypoint=str,
        runtimeEnvYAML=str,
        shutdownAfterJobFinishes=bool,
        ttlSecondsAfterFinished=int,
        rayClusterSpec=fields(
            rayVersion=str,
            enableInTreeAutoscaling=bool,
            headGroupSpec=fields(**GROUP),
            workerGroupSpecs=list[
                fields(groupName=str, replicas=int, minReplicas=int, maxReplicas=int, **GROUP)
            ],
        ),
    ),
)


RAY_SERVICE = fields(
    apiVersion=Literal["ray.io/v1"],
    kind=Literal["RayService"],
    metadata=dict[str, Any],
    spec=fields(
        serveConfigV2=str, rayClusterConfig=fields(rayVersion=str, headGroupSpec=fields(**GROUP))
    ),
)


def test_the_ray_service_fits_kuberays_fields_and_serves_schema_and_names_our_application():
    service = RAY_SERVICE.model_validate(read("rayservice.yaml"))
    pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": service.metadata}
    template = service.spec.rayClusterConfig.headGroupSpec.template
    kubernetes_validate.validate(pod | {"template": template}, "1.33", strict=True)
    (served,) = ServeDeploySchema(**yaml.safe_load(service.spec.serveConfigV2)).applications
    assert import_attr(served.import_path) is application
    assert ServeConfig.read(served.args, "args").gpus == 1
    assert [one.name for one in served.deployments] == [NAME]


def test_the_autoscaling_cluster_fits_rays_schema():
    validate_config(prepare_config(read("aws.yaml")))


def test_the_ray_job_fits_kuberays_fields_and_the_schema_of_pods():
    job = RAY_JOB.model_validate(read("rayjob.yaml"))
    assert list(job.metadata) == ["generateName"]  # one that has ended never runs again
    cluster = job.spec.rayClusterSpec
    for group in (cluster.headGroupSpec, *cluster.workerGroupSpecs):
        pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "any"}}
        kubernetes_validate.validate(pod | {"template": group.template}, "1.33", strict=True)
    assert RuntimeEnv(**yaml.safe_load(job.spec.runtimeEnvYAML)).env_vars()


def test_the_ray_jobs_command_is_one_that_train_takes():
    words = shlex.split(read("rayjob.yaml")["spec"]["entrypoint"])
    recipe, *overrides = words[words.index("train") + 1 : words.index("--out")]
    config = build_workload(
        nest(read_recipe(find_recipe(recipe)).keys, read_overrides(overrides))
    ).config
    assert config.collect.cpus == 1


@pytest.mark.parametrize("name", ["aws.yaml", "rayjob.yaml", "rayservice.yaml"])
def test_the_images_have_the_ray_that_is_tested(name):
    (pin,) = [one for one in (ROOT / "constraints.txt").read_text().split() if one[:5] == "ray=="]
    assert f"rayproject/ray:{pin[5:]}-" in (FILES / name).read_text()
