"""A plan: its keys `aws.*`, the names of its AWS resources, and the folder that stores it."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from tiltyard.core.config import Section, lower_case
from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import decode_text
from tiltyard.runs.files import read_versioned, write_atomically

ANY_ACCOUNT = "000000000000"  # `aws run` puts the caller's own in its place.
_ROLE = r"^arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+$"
_IN_ECR = (
    r"^(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/([a-z0-9._/-]+)([:@][\w.:-]+)?$"
)
_Lower = Annotated[str, BeforeValidator(lower_case)]
VERDICT = "verdict.json"
# A job's name has 63 characters at most, of which a UUID and its hyphen take 37.
_PLAN_CHARACTERS, _STEP_CHARACTERS = 13, 9
FORMAT = 1
PLAN, DEFINITION = "plan.json", "state-machine.json"
STATES_POLICY, JOB_POLICY = "iam-policy.json", "iam-job-policy.json"
ARCHIVE, PRICE_TABLE = "project.tar", "prices.csv"
_LAST = "execution.txt"
_NEEDED = {"names", "project", "given_roles", "estimate", "digests"}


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
        usual = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        image = re.match(_IN_ECR, self.image or "")
        name = self.name or _slug(recipe.lower(), 32) or "run"
        region = self.region or (image[2] if image else usual)
        if image and image[2] != region:
            raise BadInput(f"aws.image is in {image[2]}, and a job needs it in its own {region}.")
        return self.read(self.model_dump() | {"name": name, "region": region}, "aws")


def _slug(text: str, longest: int) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:longest].rstrip("-")


def parse_image(image: str) -> tuple[str, ...]:
    """Return the account, the region and the repository of an image in ECR."""
    match = re.match(_IN_ECR, image)
    assert match
    return match.group(1, 2, 3)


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


@dataclass(frozen=True)
class PlanFiles:
    """A plan as it is stored: the summary in `plan.json`, and the documents beside it."""

    path: Path
    summary: dict[str, Any]
    names: ResourceNames

    @classmethod
    def open(cls, path: str) -> Self:
        """Open the plan in a folder."""
        if not (file := Path(path, PLAN).expanduser()).is_file():
            raise BadInput(f"{path} has no {PLAN}. Make it: tiltyard aws plan RECIPE --out {path}")
        summary = read_versioned(file, FORMAT)
        expected = set(ResourceNames.__annotations__)
        if not (summary.keys() >= _NEEDED and set(summary["names"]) == expected):
            raise BadInput(f"{file} is damaged, or not Tiltyard's. Plan into another folder.")
        return cls(file.parent, summary, ResourceNames(**summary["names"]))

    def edited_documents(self) -> list[str]:
        """Return the names of the documents that have changed since they were planned."""
        return [
            name
            for name, digest in self.summary["digests"].items()
            if (self.path / name).exists() and digest_of(self._read(name)) != digest
        ]

    @property
    def last_execution(self) -> str | None:
        """The last execution started from this folder. Other plans may share its state machine."""
        path = self.path / _LAST
        return path.read_text().strip() if path.exists() else None

    def record_execution(self, name: str) -> None:
        """Remember that an execution was started from this folder."""
        write_atomically(self.path / _LAST, f"{name}\n")

    def in_account(self, account: str) -> Self:
        """Return the plan with the caller's account filled in, unless it is for another."""
        if self.names.account not in (ANY_ACCOUNT, account):
            raise BadInput(
                f"The plan is for the account {self.names.account}, and these credentials are "
                f"for {account}."
            )
        names = {key: _fill_account(value, account) for key, value in asdict(self.names).items()}
        return type(self)(self.path, self.summary, ResourceNames(**names))

    def document(self, name: str) -> str:
        """Return a document as JSON, with its owner's edits and with the account filled in."""
        return _fill_account(json.dumps(self._read(name), indent=1), self.names.account)

    def _read(self, name: str) -> Any:
        path = self.path / name
        text = decode_text(path.read_bytes(), path)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is not JSON: {error}.") from None


def digest_of(document: object) -> str:
    """Return a digest of a JSON document that does not depend on its layout."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _fill_account(text: str, account: str) -> str:
    return re.sub(rf"(?<![\w.]){ANY_ACCOUNT}(?!\w)", account, text)
