"""Conditional writes to S3, through boto3, since pyarrow cannot send them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl

from tiltyard.runs.s3.bucket import Prefix, S3Error

# The object has changed, is being changed at this moment, or has gone.
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class ConditionalObjects:
    """Small objects that several writers share, each replaced only if nobody has changed it."""

    def __init__(self, prefix: Prefix) -> None:
        import boto3
        from botocore.config import Config

        options = dict(parse_qsl(prefix.options[1:]))
        if endpoint := options.get("endpoint_override"):
            scheme = "" if "://" in endpoint else f"{options.get('scheme', 'https')}://"
            endpoint = scheme + endpoint
        is_verified = options.get("tls_verify_certificates", "true").lower() not in ("false", "0")
        self._prefix = prefix
        with self._errors():
            self._client = boto3.Session().client(
                "s3",
                region_name=prefix.files.region or None,
                endpoint_url=endpoint,
                verify=is_verified and options.get("tls_ca_file_path"),
                # Not every store that speaks S3 takes boto3's newer checksums.
                config=Config(request_checksum_calculation="when_required"),
            )

    def read(self, name: str) -> bytes | None:
        """Read it in one request. pyarrow takes two, and the object may change between them."""
        with self._errors(), suppress(self._client.exceptions.NoSuchKey):
            return bytes(self._client.get_object(**self._place_of(name))["Body"].read())
        return None

    def replace_if(self, name: str, expected: bytes | None, content: bytes) -> bool:
        """Write `content` if the object holds `expected`, or for None if there is no object."""
        place = self._place_of(name)
        with self._errors():
            try:
                condition = {"IfNoneMatch": "*"}
                if expected is not None:
                    stored = self._client.get_object(**place)
                    if stored["Body"].read() != expected:
                        return False
                    condition = {"IfMatch": stored["ETag"]}
                self._client.put_object(**place, Body=content, **condition)
            except self._client.exceptions.ClientError as error:
                if _code_of(error) not in _CONFLICTS:
                    raise
                # A request that is sent again, after its answer was lost, conflicts with itself.
                return self.read(name) == content
        return True

    def _place_of(self, name: str) -> dict[str, str]:
        bucket, _, key = f"{self._prefix.path}/{name}".partition("/")
        return {"Bucket": bucket, "Key": key}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise S3Error(str(self._prefix), str(error).rstrip(".")[:300]) from error


def _code_of(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
