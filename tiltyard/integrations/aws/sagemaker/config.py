"""The keys `aws.*`, which only `tiltyard aws plan` reads."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from tiltyard.core.config import Section, lower_case
from tiltyard.core.errors import BadInput

ANY_ACCOUNT = "000000000000"  # `run` puts the caller's own in its place
_ROLE = r"^arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+$"
_IN_ECR = (
    r"^(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/([a-z0-9._/-]+)([:@][\w.:-]+)?$"
)


def _twelve_digits(value: object) -> object:
    """YAML reads an account as a number, and the console shows it with hyphens."""
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:012d}"
    return value.replace("-", "") if isinstance(value, str) else value


Lower = Annotated[str, BeforeValidator(lower_case)]


class JobConfig(Section):
    """A stage may have its own."""

    instance: Lower | None = None  # by default, the cheapest that fits
    hosts: int = Field(1, ge=1, le=256)
    spot: bool = True
    hours: float = Field(48, ge=0.1, le=336)  # at most, for one attempt
    retries: int = Field(2, ge=0, le=8)
    disk_gb: int = Field(100, ge=10, le=16_384)
    local: bool = False


class AwsConfig(JobConfig):
    name: Lower | None = Field(None, pattern=r"^[a-z0-9](-?[a-z0-9])*$", max_length=32)
    account: Annotated[str, BeforeValidator(_twelve_digits)] = Field(
        ANY_ACCOUNT, pattern=r"^\d{12}$"
    )
    region: Lower | None = Field(None, pattern=r"^[a-z]{2}(-[a-z]+)+-\d+$")
    bucket: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    image: str | None = Field(None, pattern=_IN_ECR, max_length=255)
    job_role: str | None = Field(None, pattern=_ROLE)
    states_role: str | None = Field(None, pattern=_ROLE)
    include: Annotated[
        tuple[str, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
    ] = ()
    eval_instance: Lower | None = None
    threshold: float = Field(0.5, ge=0, le=1)  # the red team's
    redteam: dict[str, Any] = Field(default_factory=dict)

    def settled(self, recipe: str) -> Self:
        """With the name and the region that were left open."""
        usual = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        image = re.match(_IN_ECR, self.image or "")
        name = self.name or hyphenated(recipe.lower(), 32) or "run"
        region = self.region or (image[2] if image else usual)
        if image and image[2] != region:
            raise BadInput(f"aws.image is in {image[2]}, and a job needs it in its own {region}.")
        return self.read(self.model_dump() | {"name": name, "region": region}, "aws")


def hyphenated(text: str, longest: int) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:longest].rstrip("-")


def repository_of(image: str) -> tuple[str, ...]:
    """Its account, region and name."""
    found = re.match(_IN_ECR, image)
    assert found
    return found.group(1, 2, 3)
