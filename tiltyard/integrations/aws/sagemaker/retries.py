"""The states that decide whether a job is tried again.

A `Retry` sees only an error's name. SageMaker has one name for a throttled request and for an
invalid one, and one for every failed job. So a `Choice` reads the cause.
"""

from typing import Any

from tiltyard.integrations.aws.sagemaker.container import BAD_INPUT

State = dict[str, Any]

_WAIT_SECONDS = 30
_MOST_REQUESTS = 10  # again, after a fault of the service's that may pass
_PASSING_FAULTS = (
    "ThrottlingException",
    "Status Code: 5",
    "Unable to execute HTTP request",
    "Could not assume role",  # as for a while after it has been made
)
# A job that has no quota yet has cost nothing, so it is tried for an hour.
FOR_QUOTA = {
    "ErrorEquals": ["SageMaker.ResourceLimitExceededException"],
    "IntervalSeconds": 60,
    "MaxAttempts": 6,
}


def beginning(name: str) -> str:
    """Return the name of the state by which a job's step is entered."""
    return f"{name} begins"


def with_retries(name: str, task: State, retries: int, failed: str) -> dict[str, State]:
    """Return the task with the states round it, of which the first is `beginning(name)`."""
    choice, waits = f"{name} again?", f"{name} waits"
    conditions = {
        "jobs": [
            {"Variable": "$.error.Error", "StringEquals": "States.TaskFailed"},
            {"Not": _cause_has(BAD_INPUT)},
            {"Variable": "$.retried.jobs", "NumericLessThan": retries},
        ],
        "requests": [
            {"Variable": "$.error.Error", "StringMatches": "SageMaker.*"},
            {"Or": [_cause_has(text) for text in _PASSING_FAULTS]},
            {"Variable": "$.retried.requests", "NumericLessThan": _MOST_REQUESTS},
        ],
    }
    counting = {kind: f"{name} +1 {kind}" for kind in conditions}
    choices = [{"And": all_of, "Next": counting[kind]} for kind, all_of in conditions.items()]
    catch = [{"ErrorEquals": ["States.ALL"], "ResultPath": "$.error", "Next": choice}]
    states = {
        beginning(name): _counting(dict.fromkeys(conditions, 0), name),
        name: task | {"Catch": catch},
        choice: {"Type": "Choice", "Choices": choices, "Default": failed},
        waits: {"Type": "Wait", "Seconds": _WAIT_SECONDS, "Next": name},
    }
    for kind, state in counting.items():
        counts = {f"{one}.$": f"$.retried.{one}" for one in conditions}
        counts[f"{kind}.$"] = f"States.MathAdd($.retried.{kind}, 1)"
        states[state] = _counting(counts, waits)
    return states


def _counting(counts: dict[str, Any], following: str) -> State:
    return {"Type": "Pass", "Parameters": counts, "ResultPath": "$.retried", "Next": following}


def _cause_has(text: str) -> dict[str, str]:
    return {"Variable": "$.error.Cause", "StringMatches": f"*{text}*"}
