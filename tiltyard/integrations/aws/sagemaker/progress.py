"""How far an execution has come, from its history."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

_ENDS = {"TaskSucceeded": "finished", "TaskFailed": "failed", "TaskTimedOut": "failed"}


def progress(execution: Mapping[str, Any], events: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    steps: list[dict[str, Any]] = []
    carried: dict[str, Any] = {}  # what each state hands to the next
    for event in events:
        kind, now = event["type"], event["timestamp"]
        details: Any = next((one for key, one in event.items() if key.endswith("Details")), {})
        if kind == "TaskStateEntered" and not (steps and steps[-1]["name"] == details["name"]):
            began = now
            steps.append({"name": details["name"], "state": "running", "jobs": [], "cause": None})
        elif kind.endswith("StateExited"):
            carried = _object(details.get("output"))
        elif kind == "TaskScheduled":
            request = _object(details["parameters"])
            steps[-1]["jobs"] += [one for key, one in request.items() if key.endswith("JobName")]
            steps[-1] |= {"state": "running", "seconds": None}
        elif kind in _ENDS:
            steps[-1] |= {"state": _ENDS[kind], "seconds": (now - began).total_seconds()}
            steps[-1]["cause"] = _cause(details)
        elif kind == "ExecutionFailed":
            execution = {**details, **execution}
    if steps and steps[-1]["state"] == "running" and execution["status"] != "RUNNING":
        steps[-1]["state"] = "stopped"
    return {
        "execution": execution["name"],
        "status": execution["status"],
        "run": carried.get("run"),
        "steps": [{"seconds": None} | step for step in steps],
        "error": execution.get("error"),
        "cause": _cause(execution),
        "model": carried.get("model", {}).get("address"),
        "verdict": carried.get("evaluation", {}).get("verdict"),
        "package": carried.get("package", {}).get("arn"),
    }


def _cause(details: Mapping[str, Any]) -> str | None:
    """That of a failed job is its whole description, which has what the container wrote."""
    job = _object(cause := details.get("cause"))
    return job.get("ExitMessage") or job.get("FailureReason") or cause


def _object(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(text or "{}"))
    return {}
