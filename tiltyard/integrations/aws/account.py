"""Creates a plan's resources in an AWS account, and starts and describes its executions."""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ProfileNotFound

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.integrations.aws import plan
from tiltyard.integrations.aws.state_machine import trust_policy
from tiltyard.runs.files import parse_object

SETTLING_SECONDS = 10  # until a new role or definition is known everywhere
_ENDS = {"TaskSucceeded": "finished", "TaskFailed": "failed", "TaskTimedOut": "failed"}


@contextmanager
def translate_aws_errors() -> Iterator[None]:
    """Turn boto3's errors into `BadInput` for missing credentials, and `RunFailed` otherwise."""
    try:
        yield
    except (NoCredentialsError, ProfileNotFound) as error:
        raise BadInput(f"{error}. Sign in as for the AWS CLI, or set AWS_PROFILE.") from None
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise RunFailed(str(error)) from None


class Account:
    """The caller's AWS account, as one plan uses it. `log` is told what is created there."""

    def __init__(self, files: plan.PlanFiles, log: Callable[[str], None]) -> None:
        self._client = boto3.Session(region_name=files.names.region).client
        self._states = self._client("stepfunctions")
        self._plan = files.in_account(self._client("sts").get_caller_identity()["Account"])
        self._names = self._plan.names
        self._log = log

    def start(self, *, resume: bool, force: bool) -> dict[str, Any]:
        """Create what is missing and start an execution. Every refusal comes before any change."""
        definition = self._plan.document(plan.DEFINITION)
        roles = self._roles()
        self._check_image()
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        run = self._run_to_resume() if resume else name
        self._check_running(force)
        self._create_bucket()
        self._upload_project()
        has_new_role = [self._create_role(*role) for role in roles]
        if any(has_new_role):
            time.sleep(SETTLING_SECONDS)
        self._create_package_group()
        self._deploy_state_machine(definition)
        started = self._states.start_execution(
            stateMachineArn=self._names.state_machine_arn, name=name, input=json.dumps({"run": run})
        )
        self._plan.record_execution(name)
        files = self._names.s3_uri(f"{self._names.folder}/runs/{run}")
        return {"execution": name, "arn": started["executionArn"], "run": run, "files": files}

    def _find_execution(self, name: str | None) -> dict[str, Any]:
        """Describe that execution, or the last that this plan started, or else the newest."""
        name = name or self._plan.last_execution
        arn = self._names.arn("states", f"execution:{self._names.title}:{name}")
        try:
            if name is None:
                listed = self._states.list_executions(stateMachineArn=self._names.state_machine_arn)
                arn = max(listed["executions"], key=lambda item: item["startDate"])["executionArn"]
            return dict(self._states.describe_execution(executionArn=arn))
        except ClientError as error:
            if not _error_code(error).endswith("DoesNotExist"):
                raise
        except ValueError:  # `max` has found no execution.
            pass
        which = f"no execution {name}" if name else "not been run"
        raise BadInput(f"{self._names.title} has {which} in {self._names.region}.")

    def progress(self, name: str | None) -> dict[str, Any]:
        """Return how far an execution has come. By default it is the last of this plan."""
        execution = self._find_execution(name)
        history = self._states.get_paginator("get_execution_history")
        pages = history.paginate(executionArn=execution["executionArn"])
        return _summarise(execution, [event for page in pages for event in page["events"]])

    def _run_to_resume(self) -> str:
        last = self._find_execution(None)
        if last["status"] == "RUNNING":
            raise BadInput(f"The execution {last['name']} is still running.")
        return str(json.loads(last.get("input") or "{}").get("run", last["name"]))

    def _check_running(self, force: bool) -> None:
        try:
            listed = self._states.list_executions(
                stateMachineArn=self._names.state_machine_arn, statusFilter="RUNNING"
            )
        except self._states.exceptions.StateMachineDoesNotExist:
            return
        if listed["executions"] and not force:
            raise BadInput(
                f"{self._names.title} is still running {listed['executions'][0]['name']}, whose "
                "roles would get this plan's policies. Plan with another aws.name, or add --force."
            )

    def _roles(self) -> list[tuple[str, str, str]]:
        """Return the name, service and policy of each role that the user has not given."""
        roles = (
            (self._names.job_role, "sagemaker", plan.JOB_POLICY),
            (self._names.states_role, "states", plan.STATES_POLICY),
        )
        return [
            (arn.rpartition("/")[2], service, self._plan.document(file))
            for arn, service, file in roles
            if arn not in self._plan.summary["given_roles"]
        ]

    def _check_image(self) -> None:
        """Refuse a missing image, which a job would take minutes to notice, and then retry."""
        image = self._names.image
        account, region, name = plan.parse_image(image)
        tag = image.partition("/")[2].removeprefix(name) or ":latest"
        wanted = [{"imageDigest" if tag[0] == "@" else "imageTag": tag[1:]}]
        try:
            ecr = self._client("ecr", region_name=region)
            ecr.describe_images(registryId=account, repositoryName=name, imageIds=wanted)
        except ClientError as error:
            # A user who may not look may still run.
            if _error_code(error).endswith("NotFoundException"):
                advice = "Build it from Tiltyard's Dockerfile and push it, or plan with aws.image."
                raise BadInput(f"There is no image {image}. {advice}") from None

    def _create_bucket(self) -> None:
        s3, names = self._client("s3"), self._names
        try:
            s3.head_bucket(Bucket=names.bucket, ExpectedBucketOwner=names.account)
        except ClientError as error:
            if _error_code(error) == "403":
                raise BadInput(
                    f"The bucket {names.bucket} is another account's, or you may not list it. "
                    "Plan with aws.bucket=NAME."
                ) from None
            if _error_code(error) != "404":
                raise
            where = {"CreateBucketConfiguration": {"LocationConstraint": names.region}}
            s3.create_bucket(Bucket=names.bucket, **{} if names.region == "us-east-1" else where)
            self._log(f"Made the bucket {names.bucket}.")

    def _upload_project(self) -> None:
        # The key has the archive's digest, so an object that is there is the same.
        s3, bucket, key = self._client("s3"), self._names.bucket, self._plan.summary["project"]
        if key and not s3.list_objects_v2(Bucket=bucket, Prefix=key)["KeyCount"]:
            s3.upload_file(str(self._plan.path / plan.ARCHIVE), bucket, key)
            self._log(f"Uploaded {self._names.s3_uri(key)}")

    def _create_role(self, name: str, service: str, policy: str) -> bool:
        """Create or update a role, and return whether it is new."""
        iam, trust = self._client("iam"), json.dumps(trust_policy(service, self._names))
        try:
            iam.get_role(RoleName=name)
            is_new = False
        except iam.exceptions.NoSuchEntityException:
            iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)
            self._log(f"Made the role {name}.")
            is_new = True
        iam.put_role_policy(RoleName=name, PolicyName="tiltyard", PolicyDocument=policy)
        return is_new

    def _create_package_group(self) -> None:
        sagemaker, group = self._client("sagemaker"), {"ModelPackageGroupName": self._names.title}
        try:
            sagemaker.describe_model_package_group(**group)
        except ClientError as error:
            if _error_code(error) != "ValidationException":  # That is its name for a missing group.
                raise
            sagemaker.create_model_package_group(**group)
            self._log(f"Made the model package group {self._names.title}.")

    def _deploy_state_machine(self, definition: str) -> None:
        names = self._names
        wanted = {"definition": definition, "roleArn": names.states_role}
        try:
            known = self._states.describe_state_machine(stateMachineArn=names.state_machine_arn)
        except self._states.exceptions.StateMachineDoesNotExist:
            self._states.create_state_machine(name=names.title, **wanted)
            self._log(f"Made the state machine {names.title}.")
            return
        if any(known[key] != value for key, value in wanted.items()):
            self._states.update_state_machine(stateMachineArn=names.state_machine_arn, **wanted)
            self._log(f"Updated the state machine {names.title}.")
            time.sleep(SETTLING_SECONDS)


def _error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _summarise(execution: Mapping[str, Any], events: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the steps of an execution and what came of them, from the events of its history."""
    steps: list[dict[str, Any]] = []
    output: dict[str, Any] = {}  # what each state hands to the next
    for event in events:
        kind, now = event["type"], event["timestamp"]
        details: Any = next((item for key, item in event.items() if key.endswith("Details")), {})
        if kind == "TaskStateEntered" and not (steps and steps[-1]["name"] == details["name"]):
            began = now
            steps.append({"name": details["name"], "state": "running", "jobs": [], "cause": None})
        elif kind.endswith("StateExited"):
            output = parse_object(details.get("output"))
        elif kind == "TaskScheduled":
            request = parse_object(details["parameters"])
            steps[-1]["jobs"] += [item for key, item in request.items() if key.endswith("JobName")]
            steps[-1] |= {"state": "running", "seconds": None}
        elif kind in _ENDS:
            steps[-1] |= {"state": _ENDS[kind], "seconds": (now - began).total_seconds()}
            steps[-1]["cause"] = _cause(details)
        elif kind == "ExecutionFailed":
            execution = {**details, **execution}
    if steps and steps[-1]["state"] == "running" and execution["status"] != "RUNNING":
        steps[-1]["state"] = "stopped"
    return {
        "execution": execution["name"],
        "status": execution["status"],
        "run": output.get("run"),
        "steps": [{"seconds": None} | step for step in steps],
        "error": execution.get("error"),
        "cause": _cause(execution),
        "model": output.get("model", {}).get("address"),
        "verdict": output.get("evaluation", {}).get("verdict"),
        "package": output.get("package", {}).get("arn"),
    }


def _cause(details: Mapping[str, Any]) -> str | None:
    # A failed job's cause is its whole description, which has what the container wrote.
    job = parse_object(cause := details.get("cause"))
    return job.get("ExitMessage") or job.get("FailureReason") or cause
