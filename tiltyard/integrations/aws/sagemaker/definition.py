"""The state machine: a training job for each stage, an evaluation, a gate and a registration."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.integrations.aws.sagemaker.config import JobConfig
from tiltyard.integrations.aws.sagemaker.container import PROJECT, ROOT
from tiltyard.integrations.aws.sagemaker.names import VERDICT, Names
from tiltyard.integrations.aws.sagemaker.retries import FOR_QUOTA, State, beginning, with_retries
from tiltyard.runs.targets import Target

# A stage's own name is in lower case, so none is one of these.
EVALUATE, READ, GATE, REGISTER = "Evaluate", "Read the verdict", "Gate", "Register"
_MODEL = "$.model.address"  # of the last job
_BRIEFLY = {"ErrorEquals": ["States.TaskFailed"], "IntervalSeconds": 5, "MaxAttempts": 5}
_LONGEST_ARGUMENT = 256  # of a container
_LONGEST_PROCESSING = 120 * 3600


@dataclass(frozen=True)
class Job:
    name: str
    instance: str
    config: JobConfig
    given: Mapping[str, str]  # its hyperparameters, or its arguments


@dataclass(frozen=True)
class StateMachine:
    names: Names
    project: str | None  # the key of the user's own files
    stages: Sequence[Job]
    evaluation: Job
    targets: Mapping[str, Mapping[str, Target]]  # by stage

    def definition(self) -> dict[str, Any]:
        order = [beginning(job.name) for job in (*self.stages, self.evaluation)]
        states = _beginning(order[0])
        for job, following in zip(self.stages, order[1:], strict=True):
            states |= _job_states(job, self._training(job) | {"Next": _ended(job)})
            states |= _unless_stopped(job, following)
        states |= _job_states(self.evaluation, self._evaluation() | {"Next": READ})
        states |= _with_failure_path(READ, self._reading() | {"Next": GATE})
        states |= self._gate()
        states |= _with_failure_path(REGISTER, self._registration() | {"End": True})
        return {"Comment": self.names.title, "StartAt": next(iter(states)), "States": states}

    def _training(self, job: Job) -> State:
        config, seconds = job.config, round(job.config.hours * 3600)
        channels = {PROJECT: {"S3Uri": self.names.address(self.project)}} if self.project else {}
        if job is not self.stages[0]:
            channels["init"] = {"S3Uri.$": _MODEL}
        request = {
            "TrainingJobName.$": self._new_name(job),
            "RoleArn": self.names.job_role,
            "AlgorithmSpecification": {
                "TrainingImage": self.names.image,
                "TrainingInputMode": "File",
            },
            "HyperParameters": dict(job.given),
            "ResourceConfig": _resources(job, config.hosts),
            "StoppingCondition": {"MaxRuntimeInSeconds": seconds}
            | ({"MaxWaitTimeInSeconds": 2 * seconds} if config.spot else {}),
            "EnableManagedSpotTraining": config.spot,
            # Not below the job's own name, so that a retry resumes.
            "CheckpointConfig": {
                "S3Uri.$": self._in_run(f"{job.name}/checkpoints/"),
                "LocalPath": f"{ROOT}/checkpoints",
            },
            "OutputDataConfig": {"S3OutputPath.$": self._in_run(job.name)},
        }
        if channels:
            request["InputDataConfig"] = [_channel(*pair) for pair in channels.items()]
        return self._task("sagemaker:createTrainingJob.sync", request, FOR_QUOTA) | {
            "ResultSelector": {
                "address.$": "$.ModelArtifacts.S3ModelArtifacts",
                "status.$": "$.TrainingJobStatus",
            },
            "ResultPath": "$.model",
        }

    def _evaluation(self) -> State:
        job, inputs = self.evaluation, {"model": {"S3Uri.$": _MODEL}}
        if self.project:
            inputs[PROJECT] = {"S3Uri": self.names.address(self.project)}
        output = {
            "S3Uri.$": self._in_run(EVALUATE),
            "LocalPath": f"{ROOT}/processing/evaluation",
            "S3UploadMode": "EndOfJob",
        }
        arguments = ["evaluate", *(f"{key}={value}" for key, value in job.given.items())]
        for argument in (one for one in arguments if len(one) > _LONGEST_ARGUMENT):
            raise BadInput(
                f"{argument:.60}... is too long for the evaluation's job. With its key, SageMaker "
                f"allows it {_LONGEST_ARGUMENT} characters."
            )
        seconds = min(round(job.config.hours * 3600), _LONGEST_PROCESSING)
        request = {
            "ProcessingJobName.$": self._new_name(job),
            "RoleArn": self.names.job_role,
            "AppSpecification": {"ImageUri": self.names.image, "ContainerArguments": arguments},
            "ProcessingResources": {"ClusterConfig": _resources(job, 1)},
            "StoppingCondition": {"MaxRuntimeInSeconds": seconds},
            "ProcessingInputs": [_processing_input(*pair) for pair in inputs.items()],
            "ProcessingOutputConfig": {
                "Outputs": [{"OutputName": "evaluation", "S3Output": output}]
            },
        }
        task = self._task("sagemaker:createProcessingJob.sync", request, FOR_QUOTA)
        return task | {"ResultPath": None}

    def _reading(self) -> State:
        key = f"States.Format('{self.names.folder}/runs/{{}}/{EVALUATE}/{VERDICT}', $.run)"
        request = {"Bucket": self.names.bucket, "Key.$": key}
        return self._task("aws-sdk:s3:getObject", request, _BRIEFLY) | {
            "ResultSelector": {"verdict.$": "States.StringToJson($.Body)"},
            "ResultPath": "$.evaluation",
        }

    def _gate(self) -> dict[str, State]:
        verdict = "$.evaluation.verdict"
        conditions = [{"Variable": f"{verdict}.exploits", "NumericEquals": 0}]
        for stage, targets in self.targets.items():
            for name, target in targets.items():
                conditions += _meeting(f"{verdict}.scores{_field(stage)}{_field(name)}", target)
        choices = [{"And": conditions, "Next": REGISTER}]
        return {
            GATE: {"Type": "Choice", "Choices": choices, "Default": "Refused"},
            "Refused": {"Type": "Fail", "Error": "Refused", "CausePath": f"{verdict}.summary"},
        }

    def _registration(self) -> State:
        verdict = {"ContentType": "application/json"}
        verdict["S3Uri.$"] = self._in_run(f"{EVALUATE}/{VERDICT}")
        request = {
            "ModelPackageGroupName": self.names.title,
            "ClientToken.$": "States.Hash($$.Execution.Id, 'MD5')",  # a retry adds no second one
            "ModelApprovalStatus": "PendingManualApproval",
            "InferenceSpecification": {
                "Containers": [{"Image": self.names.image, "ModelDataUrl.$": _MODEL}],
                "SupportedContentTypes": ["application/json"],
                "SupportedResponseMIMETypes": ["application/json"],
            },
            "ModelMetrics": {"ModelQuality": {"Statistics": verdict}},
            "CustomerMetadataProperties": {"rules_version": self.names.rules, "run.$": "$.run"},
        }
        # Step Functions has no integration of its own for this call.
        return self._task("aws-sdk:sagemaker:createModelPackage", request, _BRIEFLY) | {
            "ResultSelector": {"arn.$": "$.ModelPackageArn"},
            "ResultPath": "$.package",
        }

    def _task(self, call: str, request: Mapping[str, Any], retry: State) -> State:
        resource = f"arn:{self.names.partition}:states:::{call}"
        return {"Type": "Task", "Resource": resource, "Parameters": request, "Retry": [retry]}

    def _new_name(self, job: Job) -> str:
        return f"States.Format('{self.names.job(job.name.lower())}-{{}}', States.UUID())"

    def _in_run(self, path: str) -> str:
        return f"States.Format('{self.names.address(self.names.folder)}/runs/{{}}/{path}', $.run)"


def _beginning(first: str) -> dict[str, State]:
    """An execution goes on with the run that its input names, or else begins one."""
    choices = [{"Variable": "$.run", "IsPresent": True, "Next": first}]
    return {
        "Has a run": {"Type": "Choice", "Choices": choices, "Default": "Name the run"},
        "Name the run": {
            "Type": "Pass",
            "Parameters": {"run.$": "$$.Execution.Name"},
            "Next": first,
        },
    }


def _with_failure_path(name: str, task: State) -> dict[str, State]:
    failed = f"{name} failed"
    catch = [{"ErrorEquals": ["States.ALL"], "ResultPath": "$.error", "Next": failed}]
    return {name: task | {"Catch": catch}, failed: _failure(failed)}


def _job_states(job: Job, task: State) -> dict[str, State]:
    failed = f"{job.name} failed"
    return with_retries(job.name, task, job.config.retries, failed) | {failed: _failure(failed)}


def _failure(error: str) -> State:
    return {"Type": "Fail", "Error": error, "CausePath": "$.error.Cause"}


def _ended(job: Job) -> str:
    return f"{job.name} ended"


def _unless_stopped(job: Job, following: str) -> dict[str, State]:
    """A job that is stopped has a model too, and may not count as a failed task."""
    stopped = f"{job.name} stopped"
    choices = [{"Variable": "$.model.status", "StringEquals": "Completed", "Next": following}]
    cause = f"{job.name} was stopped, by hand or at aws.hours. `aws run --resume` goes on."
    return {
        _ended(job): {"Type": "Choice", "Choices": choices, "Default": stopped},
        stopped: {"Type": "Fail", "Error": stopped, "Cause": cause},
    }


def _resources(job: Job, hosts: int) -> dict[str, Any]:
    disk = job.config.disk_gb
    return {"InstanceType": job.instance, "InstanceCount": hosts, "VolumeSizeInGB": disk}


def _channel(name: str, address: Mapping[str, str]) -> dict[str, Any]:
    source = {**address, "S3DataType": "S3Prefix", "S3DataDistributionType": "FullyReplicated"}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def _processing_input(name: str, address: Mapping[str, str]) -> dict[str, Any]:
    how = {"LocalPath": f"{ROOT}/processing/{name}", "S3DataType": "S3Prefix"}
    return {"InputName": name, "S3Input": {**address, **how, "S3InputMode": "File"}}


def _meeting(score: str, target: Target) -> list[dict[str, Any]]:
    """Comparing a score that is not there would end the execution, with no cause given."""
    tests = {
        "IsPresent": True,
        "NumericGreaterThanEquals": target.min,
        "NumericLessThanEquals": target.max,
    }
    return [{"Variable": score, test: one} for test, one in tests.items() if one is not None]


def _field(name: str) -> str:
    if not re.fullmatch(r"[\w/ -]+", name, re.ASCII):
        raise BadInput(f"The gate cannot read targets.{name}: it takes letters, digits, / and -.")
    return f".{name}" if name.isidentifier() else f"['{name}']"
