import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "imports",
    [
        "import tiltyard, gymnasium",
        "import gymnasium, tiltyard",
        "import tiltyard, importlib.util; importlib.util.find_spec('gymnasium'); import gymnasium",
    ],
)
def test_the_ids_are_registered_once_whichever_is_imported_first(imports):
    program = f"{imports}; gymnasium.spec('tiltyard/Racing-v0')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b""
