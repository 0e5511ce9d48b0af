"""The environment variables of a submitted Ray job. `import tiltyard` loads this module."""

import json
import os

_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # set for the job's driver


def is_driver_of_job() -> bool:
    return bool(os.environ.get(_CONFIG))


def is_set_by_job(name: str) -> bool:
    """Return whether the runtime environment of this driver's job has that variable."""
    runtime_env = json.loads(os.environ.get(_CONFIG) or "{}").get("runtime_env") or {}
    return name in (runtime_env.get("env_vars") or {})
