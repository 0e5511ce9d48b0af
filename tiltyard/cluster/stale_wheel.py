"""Notices a job that would run an earlier build of the wheel that was submitted with it.

Ray keeps what it has installed for a `pip` list, and knows that list by its text alone.
"""

import json
import zipfile
from importlib.metadata import Distribution
from pathlib import Path
from urllib.parse import unquote

from tiltyard.core.errors import BadInput


def refuse_stale_wheel(installed: Distribution, job_folder: Path) -> None:
    """Raise `BadInput` if Ray's installation differs from the wheel in the job's folder."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}").get("url", "")
    submitted = job_folder / unquote(origin.rpartition("/")[2])
    # Any other installation is the node's own, and none of Ray's making.
    if "/working_dir_files/" not in origin or not zipfile.is_zipfile(submitted):
        return
    with zipfile.ZipFile(submitted) as wheel:
        for name in (path for path in wheel.namelist() if path.startswith("tiltyard/")):
            file = Path(str(installed.locate_file(name)))
            if not (file.is_dir() or (file.is_file() and file.read_bytes() == wheel.read(name))):
                raise BadInput(
                    f"This node has an earlier build of {submitted.name}, with another {name}. Ray "
                    "installs a wheel of one name only once. Give it a new build number after its "
                    "version, as in tiltyard-0.1.0-2-py3-none-any.whl, in the runtime env too."
                )
