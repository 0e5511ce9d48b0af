"""The IAM policies of the state machine's role, and of its jobs' role."""

from collections.abc import Iterable, Sequence
from typing import Any

from tiltyard.integrations.aws.config import VERDICT, ResourceNames, parse_image

_Document = dict[str, Any]

_KINDS = {"Training": "training-job", "Processing": "processing-job"}


def state_machine_policy(names: ResourceNames) -> _Document:
    """Return the policy that lets the state machine run the plan's jobs and register a model."""
    runs = _s3_arn(names, f"{names.bucket}/{names.name}/rules-*/runs/*")
    jobs = [
        _allow(
            f"Run{kind}Jobs",
            [f"sagemaker:{verb}{kind}Job" for verb in ("Create", "Describe", "Stop")]
            + ["sagemaker:AddTags", "sagemaker:ListTags"],  # Step Functions tags what it starts.
            [names.arn("sagemaker", f"{resource}/{names.job_prefix}*")],
        )
        for kind, resource in _KINDS.items()
    ]
    rules = [f"rule/StepFunctionsGetEventsForSageMaker{kind}JobsRule" for kind in _KINDS]
    packages = f"model-package-group/{names.title}", f"model-package/{names.title}/*"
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
        _allow(
            "Register",
            ["sagemaker:CreateModelPackage"],
            [names.arn("sagemaker", package) for package in packages],
        ),
        _allow(
            "FindTheImage", ["ecr:BatchGetImage", "ecr:DescribeImages"], [_repository_arn(names)]
        ),
    )


def job_policy(names: ResourceNames, also_read: Iterable[str]) -> _Document:
    """Return the policy of the jobs. `also_read` has each `BUCKET/KEY` that the recipe names."""
    own = f"{names.bucket}/{names.name}/"
    runs = _s3_arn(names, f"{own}rules-*/runs/*")
    read = [own, *sorted(set(also_read))]
    groups = [names.arn("logs", f"log-group:/aws/sagemaker/{kind}Jobs") for kind in _KINDS]
    pulling = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
    return _policy(
        *(_allow_listing(names, number, location) for number, location in enumerate(read, 1)),
        _allow(
            "Read",
            ["s3:GetObject"],
            [_s3_arn(names, _prefix_pattern(location)) for location in read],
        ),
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


def trust_policy(service: str, names: ResourceNames) -> _Document:
    """Return the policy that lets `service` assume a role, for this account alone."""
    return _policy(
        {
            "Effect": "Allow",
            "Principal": {"Service": f"{service}.amazonaws.com"},
            "Action": "sts:AssumeRole",
            "Condition": {"StringEqualsIfExists": {"aws:SourceAccount": names.account}},
        }
    )


def _allow_listing(names: ResourceNames, number: int, location: str) -> _Document:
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


def _allow(
    name: str, actions: Sequence[str], resources: Sequence[str], **condition: Any
) -> _Document:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})


def _policy(*statements: _Document) -> _Document:
    return {"Version": "2012-10-17", "Statement": list(statements)}
