import json

import pytest
from typer.testing import CliRunner

from tests.aws_server import serving_aws
from tiltyard.cli.main import app


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def aws(tmp_path):
    with serving_aws(tmp_path) as served:
        served.push_image()
        yield served


@pytest.fixture
def command():
    """`tiltyard aws ...` in this process. Returns what it printed as JSON, or else its result."""

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(app, ["aws", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments and code < 2 else result

    return invoke
