"""What a plan's resources are called, and where in the bucket its files go."""

import re
from dataclasses import dataclass
from importlib.metadata import version
from typing import Self

from tiltyard.integrations.aws.sagemaker.config import AwsConfig, hyphenated

VERDICT = "verdict.json"
# A job's name has 63 characters at most, of which a UUID and its hyphen take 37.
_OF_THE_PLAN, _OF_THE_STEP = 13, 9


@dataclass(frozen=True)
class Names:
    name: str
    account: str
    region: str
    bucket: str
    image: str
    job_role: str
    states_role: str
    rules: str  # their version, as it can stand in a key

    @classmethod
    def of(cls, config: AwsConfig, rules_version: str | None) -> Self:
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
        return _partition(self.region)

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    @property
    def title(self) -> str:
        """Of the state machine, and of the group of model packages."""
        return f"tiltyard-{self.name}"

    @property
    def state_machine(self) -> str:
        return self.arn("states", f"stateMachine:{self.title}")

    @property
    def jobs(self) -> str:
        """What the name of each begins with."""
        return f"ty-{hyphenated(self.name, _OF_THE_PLAN)}-"

    def job(self, step: str) -> str:
        return self.jobs + hyphenated(step, _OF_THE_STEP)

    @property
    def folder(self) -> str:
        return f"{self.name}/rules-{self.rules}"

    def address(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"


def _partition(region: str) -> str:
    return "aws-cn" if region.startswith("cn-") else "aws-us-gov" if "-gov-" in region else "aws"
