import json
import zipfile
from importlib.metadata import Distribution

import pytest

from tiltyard import BadInput
from tiltyard.cluster.stale_wheel import refuse_stale_wheel

WHEEL = "tiltyard-0.1.0-py3-none-any.whl"


def test_a_job_refuses_to_run_an_earlier_build_of_its_wheel(tmp_path):
    def build(code):
        with zipfile.ZipFile(tmp_path / WHEEL, "w") as wheel:
            wheel.writestr("tiltyard/__init__.py", code)
            wheel.writestr("tiltyard-0.1.0.dist-info/METADATA", "")

    build("first = 1")
    with zipfile.ZipFile(tmp_path / WHEEL) as wheel:
        wheel.extractall(tmp_path / "node")
    info = tmp_path / "node/tiltyard-0.1.0.dist-info"
    url = f"file:///tmp/ray/runtime_resources/working_dir_files/_ray_pkg_1/{WHEEL}"
    (info / "direct_url.json").write_text(json.dumps({"url": url}))
    refuse_stale_wheel(Distribution.at(info), tmp_path)
    build("second = 2")
    with pytest.raises(BadInput, match=r"earlier build .* another tiltyard/__init__\.py"):
        refuse_stale_wheel(Distribution.at(info), tmp_path)
