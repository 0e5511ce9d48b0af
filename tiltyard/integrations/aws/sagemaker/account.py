"""A plan in an AWS account: its resources are made, and an execution is started or found."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ProfileNotFound

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.integrations.aws.sagemaker import plan_files
from tiltyard.integrations.aws.sagemaker.config import repository_of
from tiltyard.integrations.aws.sagemaker.permissions import trust
from tiltyard.integrations.aws.sagemaker.plan_files import PlanFiles
from tiltyard.integrations.aws.sagemaker.progress import progress

SETTLING_SECONDS = 10  # until a new role or definition is known everywhere


@contextmanager
def calling_aws() -> Iterator[None]:
    try:
        yield
    except (NoCredentialsError, ProfileNotFound) as error:
        raise BadInput(f"{error}. Sign in as for the AWS CLI, or set AWS_PROFILE.") from None
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise RunFailed(str(error)) from None


class Account:
    def __init__(self, plan: PlanFiles, tell: Callable[[str], None]) -> None:
        self._client = boto3.Session(region_name=plan.names.region).client
        self._states = self._client("stepfunctions")
        self._plan = plan.in_account(self._client("sts").get_caller_identity()["Account"])
        self._names = self._plan.names
        self._tell = tell

    def start(self, *, resume: bool, force: bool) -> dict[str, Any]:
        """Whatever can be refused is refused before anything is made."""
        definition = self._plan.document(plan_files.DEFINITION)
        roles = self._roles()
        self._check_image()
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        run = self._run_to_resume() if resume else name
        self._check_running(force)
        self._make_bucket()
        self._upload_project()
        has_new_role = [self._make_role(*role) for role in roles]
        if any(has_new_role):
            time.sleep(SETTLING_SECONDS)
        self._make_group()
        self._make_state_machine(definition)
        started = self._states.start_execution(
            stateMachineArn=self._names.state_machine, name=name, input=json.dumps({"run": run})
        )
        self._plan.note_execution(name)
        files = self._names.address(f"{self._names.folder}/runs/{run}")
        return {"execution": name, "arn": started["executionArn"], "run": run, "files": files}

    def find(self, name: str | None) -> dict[str, Any]:
        """That execution, or the last that was started from this plan, or else the newest."""
        name = name or self._plan.last_execution
        arn = self._names.arn("states", f"execution:{self._names.title}:{name}")
        try:
            if name is None:
                listed = self._states.list_executions(stateMachineArn=self._names.state_machine)
                arn = max(listed["executions"], key=lambda one: one["startDate"])["executionArn"]
            return dict(self._states.describe_execution(executionArn=arn))
        except ClientError as error:
            if not _code(error).endswith("DoesNotExist"):
                raise
        except ValueError:  # of `max`
            pass
        which = f"no execution {name}" if name else "not been run"
        raise BadInput(f"{self._names.title} has {which} in {self._names.region}.")

    def progress(self, name: str | None) -> dict[str, Any]:
        execution = self.find(name)
        history = self._states.get_paginator("get_execution_history")
        pages = history.paginate(executionArn=execution["executionArn"])
        return progress(execution, [event for page in pages for event in page["events"]])

    def _run_to_resume(self) -> str:
        last = self.find(None)
        if last["status"] == "RUNNING":
            raise BadInput(f"The execution {last['name']} is still running.")
        return str(json.loads(last.get("input") or "{}").get("run", last["name"]))

    def _check_running(self, force: bool) -> None:
        try:
            listed = self._states.list_executions(
                stateMachineArn=self._names.state_machine, statusFilter="RUNNING"
            )
        except self._states.exceptions.StateMachineDoesNotExist:
            return
        if listed["executions"] and not force:
            raise BadInput(
                f"{self._names.title} is still running {listed['executions'][0]['name']}, whose "
                "roles would get this plan's policies. Plan with another aws.name, or add --force."
            )

    def _roles(self) -> list[tuple[str, str, str]]:
        """Those that the plan was not given, each with its service and its policy."""
        roles = (
            (self._names.job_role, "sagemaker", plan_files.JOB_POLICY),
            (self._names.states_role, "states", plan_files.STATES_POLICY),
        )
        return [
            (arn.rpartition("/")[2], service, self._plan.document(file))
            for arn, service, file in roles
            if arn not in self._plan.summary["given_roles"]
        ]

    def _check_image(self) -> None:
        """A job would take minutes to find this out, and then be tried again."""
        image = self._names.image
        account, region, name = repository_of(image)
        tag = image.partition("/")[2].removeprefix(name) or ":latest"
        wanted = [{"imageDigest" if tag[0] == "@" else "imageTag": tag[1:]}]
        try:
            ecr = self._client("ecr", region_name=region)
            ecr.describe_images(registryId=account, repositoryName=name, imageIds=wanted)
        except ClientError as error:
            if _code(error).endswith("NotFoundException"):  # one who may not look may still run
                advice = "Build it from Tiltyard's Dockerfile and push it, or plan with aws.image."
                raise BadInput(f"There is no image {image}. {advice}") from None

    def _make_bucket(self) -> None:
        s3, names = self._client("s3"), self._names
        try:
            s3.head_bucket(Bucket=names.bucket, ExpectedBucketOwner=names.account)
        except ClientError as error:
            if _code(error) == "403":
                raise BadInput(
                    f"The bucket {names.bucket} is another account's, or you may not list it. "
                    "Plan with aws.bucket=NAME."
                ) from None
            if _code(error) != "404":
                raise
            where = {"CreateBucketConfiguration": {"LocationConstraint": names.region}}
            s3.create_bucket(Bucket=names.bucket, **{} if names.region == "us-east-1" else where)
            self._tell(f"Made the bucket {names.bucket}.")

    def _upload_project(self) -> None:
        """Its key has its digest, so one that is there is the same."""
        s3, bucket, key = self._client("s3"), self._names.bucket, self._plan.summary["project"]
        if key and not s3.list_objects_v2(Bucket=bucket, Prefix=key)["KeyCount"]:
            s3.upload_file(str(self._plan.path / plan_files.ARCHIVE), bucket, key)
            self._tell(f"Uploaded {self._names.address(key)}")

    def _make_role(self, name: str, service: str, policy: str) -> bool:
        """Whether it is new."""
        iam, trusting = self._client("iam"), json.dumps(trust(service, self._names))
        try:
            iam.get_role(RoleName=name)
            is_new = False
        except iam.exceptions.NoSuchEntityException:
            iam.create_role(RoleName=name, AssumeRolePolicyDocument=trusting)
            self._tell(f"Made the role {name}.")
            is_new = True
        iam.put_role_policy(RoleName=name, PolicyName="tiltyard", PolicyDocument=policy)
        return is_new

    def _make_group(self) -> None:
        sagemaker, group = self._client("sagemaker"), {"ModelPackageGroupName": self._names.title}
        try:
            sagemaker.describe_model_package_group(**group)
        except ClientError as error:
            if _code(error) != "ValidationException":  # which is what it calls a missing one
                raise
            sagemaker.create_model_package_group(**group)
            self._tell(f"Made the model package group {self._names.title}.")

    def _make_state_machine(self, definition: str) -> None:
        names = self._names
        given = {"definition": definition, "roleArn": names.states_role}
        try:
            known = self._states.describe_state_machine(stateMachineArn=names.state_machine)
        except self._states.exceptions.StateMachineDoesNotExist:
            self._states.create_state_machine(name=names.title, **given)
            self._tell(f"Made the state machine {names.title}.")
            return
        if any(known[key] != value for key, value in given.items()):
            self._states.update_state_machine(stateMachineArn=names.state_machine, **given)
            self._tell(f"Updated the state machine {names.title}.")
            time.sleep(SETTLING_SECONDS)


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
