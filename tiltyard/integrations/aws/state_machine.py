"""The Step Functions state machine, and the IAM policies of its role and of its jobs' role.

It runs a training job for each stage, an evaluation, and a gate. A model that passes the gate is
registered as a model package.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.integrations.aws.container import BAD_INPUT, PROJECT, ROOT
from tiltyard.integrations.aws.plan import VERDICT, JobConfig, ResourceNames, parse_image
from tiltyard.runs.targets import Target

# A stage's own name is in lower case, so none is one of these.
EVALUATE, READ, GATE, REGISTER = "Evaluate", "Read the verdict", "Gate", "Register"
_MODEL = "$.model.address"  # of the last job
_BRIEF_RETRY = {"ErrorEquals": ["States.TaskFailed"], "IntervalSeconds": 5, "MaxAttempts": 5}
_MAX_ARGUMENT_LENGTH = 256  # of a container
_MAX_PROCESSING_SECONDS = 120 * 3600
_Json = dict[str, Any]
_WAIT_SECONDS = 30
_MAX_REQUEST_RETRIES = 10
_TRANSIENT_ERRORS = (
    "ThrottlingException",
    "Status Code: 5",
    "Unable to execute HTTP request",
    "Could not assume role",  # A new role gives this for a while.
)
# A job that has no quota yet has cost nothing, so it is tried for an hour.
_QUOTA_RETRY = {
    "ErrorEquals": ["SageMaker.ResourceLimitExceededException"],
    "IntervalSeconds": 60,
    "MaxAttempts": 6,
}
_JOB_KINDS = {"Training": "training-job", "Processing": "processing-job"}


@dataclass(frozen=True)
class Job:
    """One SageMaker job of the state machine."""

    name: str
    instance: str
    config: JobConfig
    parameters: Mapping[str, str]  # its hyperparameters, or its arguments


@dataclass(frozen=True)
class StateMachine:
    """The jobs of a plan, and the targets that its gate checks."""

    names: ResourceNames
    project: str | None  # the S3 key of the user's own files
    stages: Sequence[Job]
    evaluation: Job
    targets: Mapping[str, Mapping[str, Target]]  # by stage

    def definition(self) -> dict[str, Any]:
        """Return the definition, in the Amazon States Language."""
        first, *later = (f"{job.name} begins" for job in (*self.stages, self.evaluation))
        # It continues the run that its input names, or else begins one.
        choices = [{"Variable": "$.run", "IsPresent": True, "Next": first}]
        name_the_run = {"Type": "Pass", "Parameters": {"run.$": "$$.Execution.Name"}, "Next": first}
        states: dict[str, _Json] = {
            "Has a run": {"Type": "Choice", "Choices": choices, "Default": "Name the run"},
            "Name the run": name_the_run,
        }
        for job, next_state in zip(self.stages, later, strict=True):
            states |= _job_states(job, self._training_task(job) | {"Next": f"{job.name} ended"})
            states |= _stop_check_states(job.name, next_state)
        states |= _job_states(self.evaluation, self._evaluation_task() | {"Next": READ})
        states |= _with_failure_path(READ, self._read_task() | {"Next": GATE})
        states |= self._gate_states()
        states |= _with_failure_path(REGISTER, self._register_task() | {"End": True})
        return {"Comment": self.names.title, "StartAt": next(iter(states)), "States": states}

    def _training_task(self, job: Job) -> _Json:
        config, seconds = job.config, round(job.config.hours * 3600)
        channels = {PROJECT: {"S3Uri": self.names.s3_uri(self.project)}} if self.project else {}
        if job is not self.stages[0]:
            channels["init"] = {"S3Uri.$": _MODEL}
        algorithm = {"TrainingImage": self.names.image, "TrainingInputMode": "File"}
        request = {
            "TrainingJobName.$": self._unique_name(job),
            "RoleArn": self.names.job_role,
            "AlgorithmSpecification": algorithm,
            "HyperParameters": dict(job.parameters),
            "ResourceConfig": _resources(job, config.hosts),
            "StoppingCondition": {"MaxRuntimeInSeconds": seconds}
            | ({"MaxWaitTimeInSeconds": 2 * seconds} if config.spot else {}),
            "EnableManagedSpotTraining": config.spot,
            # The path does not have the job's unique name, so that a retry resumes.
            "CheckpointConfig": {
                "S3Uri.$": self._run_uri(f"{job.name}/checkpoints/"),
                "LocalPath": f"{ROOT}/checkpoints",
            },
            "OutputDataConfig": {"S3OutputPath.$": self._run_uri(job.name)},
        }
        if channels:
            request["InputDataConfig"] = [_channel(*pair) for pair in channels.items()]
        return self._task("sagemaker:createTrainingJob.sync", request, _QUOTA_RETRY) | {
            "ResultSelector": {
                "address.$": "$.ModelArtifacts.S3ModelArtifacts",
                "status.$": "$.TrainingJobStatus",
            },
            "ResultPath": "$.model",
        }

    def _evaluation_task(self) -> _Json:
        job, inputs = self.evaluation, {"model": {"S3Uri.$": _MODEL}}
        if self.project:
            inputs[PROJECT] = {"S3Uri": self.names.s3_uri(self.project)}
        output = {
            "S3Uri.$": self._run_uri(EVALUATE),
            "LocalPath": f"{ROOT}/processing/evaluation",
            "S3UploadMode": "EndOfJob",
        }
        arguments = ["evaluate", *(f"{key}={value}" for key, value in job.parameters.items())]
        for argument in (text for text in arguments if len(text) > _MAX_ARGUMENT_LENGTH):
            raise BadInput(
                f"{argument:.60}... is too long for the evaluation's job. With its key, SageMaker "
                f"allows it {_MAX_ARGUMENT_LENGTH} characters."
            )
        seconds = min(round(job.config.hours * 3600), _MAX_PROCESSING_SECONDS)
        request = {
            "ProcessingJobName.$": self._unique_name(job),
            "RoleArn": self.names.job_role,
            "AppSpecification": {"ImageUri": self.names.image, "ContainerArguments": arguments},
            "ProcessingResources": {"ClusterConfig": _resources(job, 1)},
            "StoppingCondition": {"MaxRuntimeInSeconds": seconds},
            "ProcessingInputs": [_processing_input(*pair) for pair in inputs.items()],
            "ProcessingOutputConfig": {
                "Outputs": [{"OutputName": "evaluation", "S3Output": output}]
            },
        }
        task = self._task("sagemaker:createProcessingJob.sync", request, _QUOTA_RETRY)
        return task | {"ResultPath": None}

    def _read_task(self) -> _Json:
        key = f"States.Format('{self.names.folder}/runs/{{}}/{EVALUATE}/{VERDICT}', $.run)"
        request = {"Bucket": self.names.bucket, "Key.$": key}
        return self._task("aws-sdk:s3:getObject", request, _BRIEF_RETRY) | {
            "ResultSelector": {"verdict.$": "States.StringToJson($.Body)"},
            "ResultPath": "$.evaluation",
        }

    def _gate_states(self) -> dict[str, _Json]:
        verdict = "$.evaluation.verdict"
        conditions = [{"Variable": f"{verdict}.exploits", "NumericEquals": 0}]
        for stage, targets in self.targets.items():
            for name, target in targets.items():
                score = f"{verdict}.scores{_field(stage)}{_field(name)}"
                conditions += _target_conditions(score, target)
        choices = [{"And": conditions, "Next": REGISTER}]
        return {
            GATE: {"Type": "Choice", "Choices": choices, "Default": "Refused"},
            "Refused": {"Type": "Fail", "Error": "Refused", "CausePath": f"{verdict}.summary"},
        }

    def _register_task(self) -> _Json:
        verdict = {"ContentType": "application/json"}
        verdict["S3Uri.$"] = self._run_uri(f"{EVALUATE}/{VERDICT}")
        request = {
            "ModelPackageGroupName": self.names.title,
            "ClientToken.$": "States.Hash($$.Execution.Id, 'MD5')",  # A retry adds no other.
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
        return self._task("aws-sdk:sagemaker:createModelPackage", request, _BRIEF_RETRY) | {
            "ResultSelector": {"arn.$": "$.ModelPackageArn"},
            "ResultPath": "$.package",
        }

    def _task(self, call: str, request: Mapping[str, Any], retry: _Json) -> _Json:
        resource = f"arn:{self.names.partition}:states:::{call}"
        return {"Type": "Task", "Resource": resource, "Parameters": request, "Retry": [retry]}

    def _unique_name(self, job: Job) -> str:
        return f"States.Format('{self.names.job_name(job.name.lower())}-{{}}', States.UUID())"

    def _run_uri(self, path: str) -> str:
        return f"States.Format('{self.names.s3_uri(self.names.folder)}/runs/{{}}/{path}', $.run)"


def _with_failure_path(name: str, task: _Json) -> dict[str, _Json]:
    return {name: task | _catch(f"{name} failed")} | _fail_states(name)


def _catch(next_state: str) -> _Json:
    return {"Catch": [{"ErrorEquals": ["States.ALL"], "ResultPath": "$.error", "Next": next_state}]}


def _fail_states(name: str) -> dict[str, _Json]:
    failed = f"{name} failed"
    return {failed: {"Type": "Fail", "Error": failed, "CausePath": "$.error.Cause"}}


def _stop_check_states(name: str, next_state: str) -> dict[str, _Json]:
    """Return the states that fail a stopped job, which has a model and may count as a success."""
    stopped = f"{name} stopped"
    choices = [{"Variable": "$.model.status", "StringEquals": "Completed", "Next": next_state}]
    cause = f"{name} was stopped, by hand or at aws.hours. `aws run --resume` goes on."
    return {
        f"{name} ended": {"Type": "Choice", "Choices": choices, "Default": stopped},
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


def _target_conditions(score: str, target: Target) -> list[dict[str, Any]]:
    # Comparing a score that is not there would end the execution, with no cause given.
    tests = {
        "IsPresent": True,
        "NumericGreaterThanEquals": target.min,
        "NumericLessThanEquals": target.max,
    }
    return [{"Variable": score, test: limit} for test, limit in tests.items() if limit is not None]


def _field(name: str) -> str:
    if not re.fullmatch(r"[\w/ -]+", name, re.ASCII):
        raise BadInput(f"The gate cannot read targets.{name}: it takes letters, digits, / and -.")
    return f".{name}" if name.isidentifier() else f"['{name}']"


def _job_states(job: Job, task: _Json) -> dict[str, _Json]:
    """Return a job's task, with the states that begin it and that decide whether to retry it.

    A `Retry` sees only an error's name. SageMaker has one name for a throttled request and for an
    invalid one, and one for every failed job. So a `Choice` reads the cause.
    """
    name, retries = job.name, job.config.retries
    choice, waits = f"{name} again?", f"{name} waits"
    conditions = {
        "jobs": [
            {"Variable": "$.error.Error", "StringEquals": "States.TaskFailed"},
            {"Not": _cause_has(BAD_INPUT)},
            {"Variable": "$.retried.jobs", "NumericLessThan": retries},
        ],
        "requests": [
            {"Variable": "$.error.Error", "StringMatches": "SageMaker.*"},
            {"Or": [_cause_has(text) for text in _TRANSIENT_ERRORS]},
            {"Variable": "$.retried.requests", "NumericLessThan": _MAX_REQUEST_RETRIES},
        ],
    }
    counters = {kind: f"{name} +1 {kind}" for kind in conditions}
    choices = [{"And": all_of, "Next": counters[kind]} for kind, all_of in conditions.items()]
    states = {
        f"{name} begins": _counter_state(dict.fromkeys(conditions, 0), name),
        name: task | _catch(choice),
        choice: {"Type": "Choice", "Choices": choices, "Default": f"{name} failed"},
        waits: {"Type": "Wait", "Seconds": _WAIT_SECONDS, "Next": name},
    }
    for kind, state in counters.items():
        counts = {f"{item}.$": f"$.retried.{item}" for item in conditions}
        counts[f"{kind}.$"] = f"States.MathAdd($.retried.{kind}, 1)"
        states[state] = _counter_state(counts, waits)
    return states | _fail_states(name)


def _counter_state(counts: dict[str, Any], next_state: str) -> _Json:
    return {"Type": "Pass", "Parameters": counts, "ResultPath": "$.retried", "Next": next_state}


def _cause_has(text: str) -> dict[str, str]:
    return {"Variable": "$.error.Cause", "StringMatches": f"*{text}*"}


def state_machine_policy(names: ResourceNames) -> _Json:
    """Return the policy that lets the state machine run the plan's jobs and register a model."""
    runs = _s3_arn(names, f"{names.bucket}/{names.name}/rules-*/runs/*")
    jobs = [
        _allow(
            f"Run{kind}Jobs",
            [f"sagemaker:{verb}{kind}Job" for verb in ("Create", "Describe", "Stop")]
            + ["sagemaker:AddTags", "sagemaker:ListTags"],  # Step Functions tags what it starts.
            [names.arn("sagemaker", f"{resource}/{names.job_prefix}*")],
        )
        for kind, resource in _JOB_KINDS.items()
    ]
    rules = [f"rule/StepFunctionsGetEventsForSageMaker{kind}JobsRule" for kind in _JOB_KINDS]
    group = names.arn("sagemaker", f"model-package-group/{names.title}")
    packages = names.arn("sagemaker", f"model-package/{names.title}/*")
    return _policy(
        *jobs,
        _allow(
            "HearOfTheirEnd",
            ["events:DescribeRule", "events:PutRule", "events:PutTargets"],
            [names.arn("events", rule) for rule in rules],
        ),
        _allow(
            "GiveThemTheirRole",
            ["iam:PassRole"],
            [names.job_role],
            StringEquals={"iam:PassedToService": "sagemaker.amazonaws.com"},
        ),
        _allow("ReadResults", ["s3:GetObject"], [f"{runs}/{VERDICT}", f"{runs}/model.tar.gz"]),
        _allow("Register", ["sagemaker:CreateModelPackage"], [group, packages]),
        _allow(
            "FindTheImage", ["ecr:BatchGetImage", "ecr:DescribeImages"], [_repository_arn(names)]
        ),
    )


def job_policy(names: ResourceNames, also_read: Iterable[str]) -> _Json:
    """Return the policy of the jobs. `also_read` has each `BUCKET/KEY` that the recipe names."""
    own = f"{names.bucket}/{names.name}/"
    runs = _s3_arn(names, f"{own}rules-*/runs/*")
    read = [own, *sorted(set(also_read))]
    objects = [_s3_arn(names, _prefix_pattern(location)) for location in read]
    groups = [names.arn("logs", f"log-group:/aws/sagemaker/{kind}Jobs") for kind in _JOB_KINDS]
    pulling = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
    return _policy(
        *(_allow_listing(names, number, location) for number, location in enumerate(read, 1)),
        _allow("Read", ["s3:GetObject"], objects),
        _allow("Write", ["s3:AbortMultipartUpload", "s3:PutObject"], [runs]),
        _allow("DropOldCheckpoints", ["s3:DeleteObject"], [f"{runs}/checkpoints/*"]),
        _allow("PullTheImage", pulling, [_repository_arn(names)]),
        _allow("LogInToEcr", ["ecr:GetAuthorizationToken"], ["*"]),  # It has no resource.
        _allow(
            "OpenLogs",
            ["logs:CreateLogGroup", "logs:DescribeLogStreams"],
            [f"{group}:*" for group in groups],
        ),
        _allow(
            "WriteLogs",
            ["logs:CreateLogStream", "logs:PutLogEvents"],
            [f"{group}:log-stream:{names.job_prefix}*" for group in groups],
        ),
        _allow(
            "ReportUsage",
            ["cloudwatch:PutMetricData"],
            ["*"],  # It has no resource.
            StringLike={"cloudwatch:namespace": "/aws/sagemaker/*"},
        ),
    )


def trust_policy(service: str, names: ResourceNames) -> _Json:
    """Return the policy that lets `service` assume a role, for this account alone."""
    statement = {
        "Effect": "Allow",
        "Principal": {"Service": f"{service}.amazonaws.com"},
        "Action": "sts:AssumeRole",
        "Condition": {"StringEqualsIfExists": {"aws:SourceAccount": names.account}},
    }
    return _policy(statement)


def _allow_listing(names: ResourceNames, number: int, location: str) -> _Json:
    bucket, _, keys = _prefix_pattern(location).partition("/")
    resource = [_s3_arn(names, bucket)]
    return _allow(f"List{number}", ["s3:ListBucket"], resource, StringLike={"s3:prefix": keys})


def _prefix_pattern(location: str) -> str:
    # IAM would read the user's own `*`, `?` and `$` as wildcards and variables.
    literal = "".join(f"${{{char}}}" if char in "*?$" else char for char in location)
    return f"{literal}*" if "/" in location else f"{literal}/*"


def _s3_arn(names: ResourceNames, path: str) -> str:
    return f"arn:{names.partition}:s3:::{path}"


def _repository_arn(names: ResourceNames) -> str:
    account, region, name = parse_image(names.image)
    return f"arn:{names.partition}:ecr:{region}:{account}:repository/{name}"


def _allow(name: str, actions: Sequence[str], resources: Sequence[str], **condition: Any) -> _Json:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})


def _policy(*statements: _Json) -> _Json:
    return {"Version": "2012-10-17", "Statement": list(statements)}
