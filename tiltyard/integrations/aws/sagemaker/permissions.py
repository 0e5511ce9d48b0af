"""All that the two roles may do: the state machine's, and its jobs'."""

from collections.abc import Iterable, Sequence
from typing import Any

from tiltyard.integrations.aws.sagemaker.config import repository_of
from tiltyard.integrations.aws.sagemaker.names import VERDICT, Names

Policy = dict[str, Any]

_KINDS = {"Training": "training-job", "Processing": "processing-job"}


def for_states(names: Names) -> Policy:
    runs = _objects(names, f"{names.bucket}/{names.name}/rules-*/runs/*")
    jobs = [
        _allow(
            f"Run{kind}Jobs",
            [f"sagemaker:{verb}{kind}Job" for verb in ("Create", "Describe", "Stop")]
            + ["sagemaker:AddTags", "sagemaker:ListTags"],  # Step Functions tags what it starts
            [names.arn("sagemaker", f"{resource}/{names.jobs}*")],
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
            [names.arn("sagemaker", one) for one in packages],
        ),
        _allow("FindTheImage", ["ecr:BatchGetImage", "ecr:DescribeImages"], [_repository(names)]),
    )


def for_jobs(names: Names, also_read: Iterable[str]) -> Policy:
    """`also_read` are the `BUCKET/KEY`s that the recipe names."""
    own = f"{names.bucket}/{names.name}/"
    runs = _objects(names, f"{own}rules-*/runs/*")
    read = [own, *sorted(set(also_read))]
    groups = [names.arn("logs", f"log-group:/aws/sagemaker/{kind}Jobs") for kind in _KINDS]
    pulling = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
    return _policy(
        *(_listing(names, number, place) for number, place in enumerate(read, 1)),
        _allow("Read", ["s3:GetObject"], [_objects(names, _below(place)) for place in read]),
        _allow("Write", ["s3:AbortMultipartUpload", "s3:PutObject"], [runs]),
        _allow("DropOldCheckpoints", ["s3:DeleteObject"], [f"{runs}/checkpoints/*"]),
        _allow("PullTheImage", pulling, [_repository(names)]),
        _allow("LogInToEcr", ["ecr:GetAuthorizationToken"], ["*"]),  # it has no resource
        _allow(
            "OpenLogs",
            ["logs:CreateLogGroup", "logs:DescribeLogStreams"],
            [f"{group}:*" for group in groups],
        ),
        _allow(
            "WriteLogs",
            ["logs:CreateLogStream", "logs:PutLogEvents"],
            [f"{group}:log-stream:{names.jobs}*" for group in groups],
        ),
        _allow(
            "ReportUsage",
            ["cloudwatch:PutMetricData"],
            ["*"],  # nor has this
            StringLike={"cloudwatch:namespace": "/aws/sagemaker/*"},
        ),
    )


def trust(service: str, names: Names) -> Policy:
    """Who may take a role: that service, and only for this account."""
    return _policy(
        {
            "Effect": "Allow",
            "Principal": {"Service": f"{service}.amazonaws.com"},
            "Action": "sts:AssumeRole",
            "Condition": {"StringEqualsIfExists": {"aws:SourceAccount": names.account}},
        }
    )


def _listing(names: Names, number: int, place: str) -> Policy:
    bucket, _, keys = _below(place).partition("/")
    resource = [_objects(names, bucket)]
    return _allow(f"List{number}", ["s3:ListBucket"], resource, StringLike={"s3:prefix": keys})


def _below(place: str) -> str:
    """IAM would read the user's own `*`, `?` and `$` as its signs."""
    literal = "".join(f"${{{one}}}" if one in "*?$" else one for one in place)
    return f"{literal}*" if "/" in place else f"{literal}/*"


def _objects(names: Names, path: str) -> str:
    return f"arn:{names.partition}:s3:::{path}"


def _repository(names: Names) -> str:
    account, region, name = repository_of(names.image)
    return f"arn:{names.partition}:ecr:{region}:{account}:repository/{name}"


def _allow(name: str, actions: Sequence[str], resources: Sequence[str], **condition: Any) -> Policy:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})


def _policy(*statements: Policy) -> Policy:
    return {"Version": "2012-10-17", "Statement": list(statements)}
