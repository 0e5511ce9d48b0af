"""moto's S3 on loopback, which keeps a list of its requests and refuses those that a test names."""

import logging
import os
import secrets
import threading
from contextlib import contextmanager, nullcontext

import boto3
import pytest
from moto.core.model_instances import reset_model_data
from moto.moto_api._internal.models import moto_api_backend
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class S3:
    def __init__(self):
        self.bucket = f"runs-{secrets.token_hex(4)}"
        self.requests = []  # (method, key)
        self.refuses = lambda method, key: False
        self._atomic = (
            threading.Lock()
        )  # S3 checks a condition and writes in one step; moto in two.
        self._moto = create_backend_app("s3")

    def __call__(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"].removeprefix(f"/{self.bucket}/")
        self.requests.append(request)
        if not self.refuses(*request):
            is_conditional = {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & environ.keys()
            with self._atomic if is_conditional else nullcontext():
                return self._moto(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/xml")])
        return [_DENIED]

    def address(self, name):
        return f"s3://{self.bucket}/{name}"

    def keys(self, folder):
        listed = self.client.list_objects_v2(Bucket=self.bucket, Prefix=f"{folder}/")
        keys = [one["Key"] for one in listed.get("Contents", [])]
        return [key.removeprefix(f"{folder}/") for key in keys if not key.endswith("/")]

    def read(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def write(self, key, content):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=content)

    def download(self, name, folder):
        for key in self.keys(name):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.read(f"{name}/{key}"))
        return folder


@contextmanager
def serving_s3():
    with in_place_of_aws(s3 := S3()):
        s3.client = boto3.Session().client("s3")
        s3.client.create_bucket(Bucket=s3.bucket)
        yield s3


@contextmanager
def in_place_of_aws(application):
    """No client looks for the developer's credentials, or asks the instance metadata address."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
            moto_api_backend.reset()  # moto keeps one account for the whole process.
            reset_model_data()
