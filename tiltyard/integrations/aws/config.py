"""The keys `aws.*`, and the names of the AWS resources that follow from them."""

import os
import re
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from tiltyard.core.config import Section, lower_case
from tiltyard.core.errors import BadInput

ANY_ACCOUNT = "000000000000"  # `aws run` puts the caller's own in its place.
_ROLE = r"^arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+$"
_IN_ECR = (
    r"^(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/([a-z0-9._/-]+)([:@][\w.:-]+)?$"
)
_Lower = Annotated[str, BeforeValidator(lower_case)]
VERDICT = "verdict.json"
# A job's name has 63 characters at most, of which a UUID and its hyphen take 37.
_PLAN_CHARACTERS, _STEP_CHARACTERS = 13, 9


def _twelve_digits(value: object) -> object:
    # YAML reads an account as a number, and the console shows it with hyphens.
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:012d}"
    return value.replace("-", "") if isinstance(value, str) else value


class JobConfig(Section):
    """The settings of one SageMaker job, which a stage may override."""

    instance: _Lower | None = None  # by default, the cheapest that fits
    hosts: int = Field(1, ge=1, le=256)
    spot: bool = True
    hours: float = Field(48, ge=0.1, le=336)  # at most, for one attempt
    retries: int = Field(2, ge=0, le=8)
    disk_gb: int = Field(100, ge=10, le=16_384)
    local: bool = False


class AwsConfig(JobConfig):
    """The settings of a whole plan, which are also the defaults of its jobs."""

    name: _Lower | None = Field(None, pattern=r"^[a-z0-9](-?[a-z0-9])*$", max_length=32)
    account: Annotated[str, BeforeValidator(_twelve_digits)] = Field(
        ANY_ACCOUNT, pattern=r"^\d{12}$"
    )
    region: _Lower | None = Field(None, pattern=r"^[a-z]{2}(-[a-z]+)+-\d+$")
    bucket: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    image: str | None = Field(None, pattern=_IN_ECR, max_length=255)
    job_role: str | None = Field(None, pattern=_ROLE)
    states_role: str | None = Field(None, pattern=_ROLE)
    include: Annotated[
        tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = ()
    eval_instance: _Lower | None = None
    threshold: float = Field(0.5, ge=0, le=1)  # the red team's
    redteam: dict[str, Any] = Field(default_factory=dict)

    def with_defaults(self, recipe: str) -> Self:
        """Return this config with the default name and region filled in."""
        default = (
            os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        )
        image = re.match(_IN_ECR, self.image or "")
        name = self.name or _slug(recipe.lower(), 32) or "run"
        region = self.region or (image[2] if image else default)
        if image and image[2] != region:
            raise BadInput(f"aws.image is in {image[2]}, and a job needs it in its own {region}.")
        return self.read(self.model_dump() | {"name": name, "region": region}, "aws")


def _slug(text: str, longest: int) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:longest].rstrip("-")


def parse_image(image: str) -> tuple[str, ...]:
    """Return the account, the region and the repository of an image in ECR."""
    found = re.match(_IN_ECR, image)
    assert found
    return found.group(1, 2, 3)


@dataclass(frozen=True)
class ResourceNames:
    """The names and ARNs of a plan's resources, and the keys of its files in the bucket."""

    name: str
    account: str
    region: str
    bucket: str
    image: str
    job_role: str
    states_role: str
    rules: str  # the rules' version, made fit for an S3 key

    @classmethod
    def of(cls, config: AwsConfig, rules_version: str | None) -> Self:
        """Derive the names from a config whose name and region are filled in."""
        name, account, region = str(config.name), config.account, str(config.region)
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        roles = f"arn:{_partition(region)}:iam::{account}:role/tiltyard-{name}-{region}"
        return cls(
            name,
            account,
            region,
            config.bucket or f"tiltyard-{account}-{region}",
            config.image or f"{account}.dkr.ecr.{region}.{domain}/tiltyard:{version('tiltyard')}",
            config.job_role or f"{roles}-jobs",
            config.states_role or f"{roles}-states",
            re.sub(r"[^A-Za-z0-9.]+", "-", rules_version or "none"),
        )

    @property
    def partition(self) -> str:
        """The partition in this region's ARNs."""
        return _partition(self.region)

    def arn(self, service: str, resource: str) -> str:
        """Return the ARN of a resource in the plan's account and region."""
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    @property
    def title(self) -> str:
        """The name of the state machine, and of the model package group."""
        return f"tiltyard-{self.name}"

    @property
    def state_machine_arn(self) -> str:
        """The ARN of the state machine."""
        return self.arn("states", f"stateMachine:{self.title}")

    @property
    def job_prefix(self) -> str:
        """The prefix of every job's name."""
        return f"ty-{_slug(self.name, _PLAN_CHARACTERS)}-"

    def job_name(self, step: str) -> str:
        """Return the name of a step's job, without the UUID that each attempt adds."""
        return self.job_prefix + _slug(step, _STEP_CHARACTERS)

    @property
    def folder(self) -> str:
        """The S3 prefix of the plan's data and runs."""
        return f"{self.name}/rules-{self.rules}"

    def s3_uri(self, key: str) -> str:
        """Return the `s3://` URI of a key in the plan's bucket."""
        return f"s3://{self.bucket}/{key}"


def _partition(region: str) -> str:
    return "aws-cn" if region.startswith("cn-") else "aws-us-gov" if "-gov-" in region else "aws"
