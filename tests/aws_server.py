"""moto's AWS on loopback, whose state-machine interpreter is taught SageMaker's two `.sync` tasks.

Each request is held to botocore's model, and each call to the role's policy.
"""

import json
import shutil
import traceback
from contextlib import contextmanager
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import boto3
import regex
from botocore.validate import ParamValidator
from moto.core.config import default_user_config
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.stepfunctions.parser.asl.component.common.retry import retrier_decl
from moto.stepfunctions.parser.asl.component.state.exec.state_task import state_task_factory
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service import (
    state_task_service_aws_sdk as sdk,
)

from tests import containers
from tests.s3_server import in_place_of_aws
from tiltyard.cli import aws as commands
from tiltyard.integrations.aws import account, state_machine

ACCOUNT = "123456789012"


class JobFailed(Exception):
    pass


class RequestFailed(Exception):
    """An error that SageMaker's model has no shape for, as Step Functions words it."""

    def __init__(self, code, message):
        super().__init__(
            f"{message} (Service: AmazonSageMaker; Status Code: 400; Error Code: {code}; "
            "Request ID: 1; Proxy: null)"
        )


class Aws:
    """`work(kind, request, root)` does a job on its /opt/ml, and returns its exit code and log."""

    def __init__(self, folder):
        self.folder, self.work = folder, run_the_entry_point
        self.requests, self.logs, self.faults = [], [], []
        self.ending = "Completed"
        self.client = boto3.Session().client
        self.s3 = self.client("s3")

    def push_image(self):
        ecr, manifest = self.client("ecr"), {"schemaVersion": 2, "layers": []}
        manifest["mediaType"] = "application/vnd.docker.distribution.manifest.v2+json"
        ecr.create_repository(repositoryName="tiltyard")
        image = {"imageManifest": json.dumps(manifest), "imageTag": version("tiltyard")}
        ecr.put_image(repositoryName="tiltyard", **image)

    def stored(self):
        (bucket,) = self.s3.list_buckets()["Buckets"]
        return [one["Key"] for one in self.s3.list_objects_v2(Bucket=bucket["Name"])["Contents"]]

    def call(self, service, operation, request, role):
        """As a task of the state machine, which has that role."""
        self.requests.append((operation, request))
        client = self.client(service)
        check_request(request, client.meta.service_model.operation_model(operation).input_shape)
        where = f"arn:aws:sagemaker:us-east-1:{ACCOUNT}"
        if operation == "GetObject":
            self.allow(role, "s3:GetObject", f"s3://{request['Bucket']}/{request['Key']}")
            return {"Body": client.get_object(**request)["Body"].read().decode()}
        if operation == "CreateModelPackage":
            package = f"{where}:model-package/{request['ModelPackageGroupName']}/1"
            self.allow(role, "sagemaker:CreateModelPackage", package)
            return {"ModelPackageArn": client.create_model_package(**request)["ModelPackageArn"]}
        kind = operation.removeprefix("Create").removesuffix("Job")
        name = request[f"{kind}JobName"]
        self.allow(role, f"sagemaker:{operation}", f"{where}:{kind.lower()}-job/{name}")
        self.allow(role, "iam:PassRole", request["RoleArn"])
        (self.folder / name).mkdir()  # which refuses a name that has been used
        return (self._train if kind == "Training" else self._process)(request, self.folder / name)

    def allow(self, role, action, resource):
        name = role.rpartition("/")[2]
        policy = self.client("iam").get_role_policy(RoleName=name, PolicyName="tiltyard")
        resource = resource.replace("s3://", "arn:aws:s3:::")
        assert any(
            action in one["Action"] and any(fnmatchcase(resource, each) for each in one["Resource"])
            for one in policy["PolicyDocument"]["Statement"]
        ), f"{name} may not {action} on {resource}"

    def _train(self, request, folder):
        role, root = (
            request["RoleArn"],
            containers.training_tree(folder, request["HyperParameters"]),
        )
        for one in request.get("InputDataConfig", ()):
            source = one["DataSource"]["S3DataSource"]["S3Uri"]
            assert self._download(role, source, root / "input/data" / one["ChannelName"])
        self._download(role, request["CheckpointConfig"]["S3Uri"], root / "checkpoints")
        try:
            self._do("train", request, root, "failure", "FailureReason")
        finally:
            self._upload(role, root / "checkpoints", request["CheckpointConfig"]["S3Uri"])
        output = f"{request['OutputDataConfig']['S3OutputPath']}/{folder.name}/output"
        (folder / "output").mkdir()
        containers.archive(root / "model", folder / "output/model.tar.gz")
        self._upload(role, folder / "output", output)
        shutil.rmtree(root)  # so that no later job can lean on it
        model = {"S3ModelArtifacts": f"{output}/model.tar.gz"}
        return {"ModelArtifacts": model, "TrainingJobStatus": self.ending}

    def _process(self, request, folder):
        role, (output,) = request["RoleArn"], request["ProcessingOutputConfig"]["Outputs"]
        (config := folder / "opt/ml/config").mkdir(parents=True)
        (config / "processingjobconfig.json").write_text(json.dumps(request))
        for one in (one["S3Input"] for one in request["ProcessingInputs"]):
            assert self._download(role, one["S3Uri"], folder / one["LocalPath"][1:])
        (local := folder / output["S3Output"]["LocalPath"][1:]).mkdir()
        self._do("evaluate", request, config.parent, "message", "ExitMessage")
        self._upload(role, local, output["S3Output"]["S3Uri"])
        return {"ProcessingJobStatus": "Completed"}

    def _do(self, kind, request, root, file, field):
        code, log = self.work(kind, request, root)
        self.logs.append(log)
        if code:
            told = root / "output" / file
            raise JobFailed(json.dumps({field: told.read_text() if told.exists() else log}))

    def _download(self, role, address, folder):
        bucket, _, prefix = address.removeprefix("s3://").partition("/")
        listed = self.s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
        for key in (one["Key"] for one in listed):
            self.allow(role, "s3:GetObject", f"s3://{bucket}/{key}")
            path = folder / (key.removeprefix(prefix) or Path(key).name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.s3.get_object(Bucket=bucket, Key=key)["Body"].read())
        return listed

    def _upload(self, role, folder, address):
        bucket, _, prefix = address.removeprefix("s3://").rstrip("/").partition("/")
        self.allow(role, "s3:PutObject", f"s3://{bucket}/{prefix}/any")
        for path in filter(Path.is_file, folder.rglob("*")):
            key = f"{prefix}/{path.relative_to(folder)}"
            self.s3.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())


def run_the_entry_point(kind, request, root):
    arguments = request["AppSpecification"]["ContainerArguments"] if kind == "evaluate" else [kind]
    return containers.finish(containers.start(root, *arguments))


def check_request(request, shape):
    report = ParamValidator().validate(request, shape)
    assert not report.has_errors(), report.generate_report()
    _check_what_botocore_leaves(request, shape)


def _check_what_botocore_leaves(value, shape):
    """Greatest sizes, patterns and choices."""
    rules = shape.metadata
    if "max" in rules:
        assert (value if isinstance(value, int) else len(value)) <= rules["max"], (shape, value)
    if shape.type_name == "string":
        assert value in (shape.enum or [value]), value
        assert regex.fullmatch(rules.get("pattern", "(?s).*").replace("${1,", "$#{0,"), value), (
            value
        )
    elif shape.type_name == "list":
        for item in value:
            _check_what_botocore_leaves(item, shape.member)
    elif shape.type_name in ("structure", "map"):
        for key, item in value.items():
            is_map = shape.type_name == "map"
            _check_what_botocore_leaves(item, shape.value if is_map else shape.members[key])


def _task_type(aws):
    class Task(sdk.StateTaskServiceAwsSdk):
        def __init__(self, service_name):
            sdk.StateTaskServiceCallback.__init__(self, {None, "sync"})

        def _eval_execution(self, env):
            sdk.StateTaskServiceCallback.__base__._eval_execution(self, env)  # with no callback

        def _after_eval_execution(self, *given, **named):
            sdk.StateTaskServiceCallback.__base__._after_eval_execution(self, *given, **named)

        def _normalise_parameters(self, parameters):
            """They go to botocore as the definition has them."""

        def _eval_service_task(self, env, normalised_parameters, **_):
            resource, role = self.resource, env.states.context_object.context_object_data
            is_optimised = resource.service_name == "sagemaker"
            assert is_optimised == resource.api_action.endswith("Job") == bool(resource.condition)
            operation = resource.api_action[0].upper() + resource.api_action[1:]
            role = role["Execution"]["RoleArn"]
            env.stack.append(aws.call(resource.api_name, operation, normalised_parameters, role))

        def _from_error(self, env, ex):
            if isinstance(ex, RequestFailed):
                name = "SageMaker.AmazonSageMakerException"
                return self._get_task_failure_event(env, name, str(ex))
            if not isinstance(ex, JobFailed):
                aws.faults.append("".join(traceback.format_exception(ex)))
            return self._get_task_failure_event(env, "States.TaskFailed", str(ex))

    return Task


@contextmanager
def serving_aws(folder):
    with in_place_of_aws(DomainDispatcherApplication(create_backend_app)):
        aws = Aws(folder)
        with (
            mock.patch.dict(default_user_config, stepfunctions={"execute_state_machine": True}),
            mock.patch.object(state_task_factory, "state_task_service_for", _task_type(aws)),
            mock.patch.object(retrier_decl, "time"),  # its sleep between attempts
            mock.patch.object(state_machine, "_WAIT_SECONDS", 0),
            mock.patch.object(account, "SETTLING_SECONDS", 0),
            mock.patch.object(commands, "FOLLOW_SECONDS", 0.5),
        ):
            yield aws
    assert not aws.faults, aws.faults[0]
