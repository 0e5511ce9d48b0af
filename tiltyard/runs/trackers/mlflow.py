"""The client for MLflow."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from tiltyard.runs.trackers.base import DEFAULT_PROJECT, Link, Row, Subject, Tracker

_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
_MAX_NAME, _MAX_VALUE = 240, 6000  # MLflow refuses a whole batch for one that is too long.


class MlflowTracker(Tracker):
    """An MLflow run: the one that the user has open, or else one of our own."""

    title = "MLflow"

    def __init__(self, subject: Subject) -> None:
        active = mlflow.active_run()  # Each thread has its own.
        self._id: str = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID", "")
        super().__init__(subject, is_users=bool(self._id))
        self._address = mlflow.get_tracking_uri()
        self._client: Any = None

    def open(self, earlier: Link) -> Link:
        self._client = mlflow.MlflowClient(self._address)
        if self._is_users:
            run = self._client.get_run(self._id)
        elif run := self._find(earlier.id):
            self._client.update_run(earlier.id, status="RUNNING")
        else:
            tags = {"group": self._subject.group} if self._subject.group else {}
            run = self._client.create_run(
                self._experiment(), tags=tags, run_name=self._subject.name
            )
        self._id = run.info.run_id
        link = Link(self._id)
        return link.after(self._position_in(run.data.metrics)) if link.id == earlier.id else link

    def _find(self, run_id: str) -> Any:
        """Return the run, or None if it has been deleted or is in another store."""
        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _experiment(self) -> str:
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):  # `mlflow.set_experiment` sets it.
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_PROJECT
        found = self._client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self._client.create_experiment(name))

    def describe(self) -> str:
        return f"under the id {self._id}"

    def _name(self, name: str) -> str:
        """Return a name with only the characters that MLflow takes, which is a plain path."""
        parts = re.sub(r"[^\w./ :-]", "_", self._prefix + name)[:_MAX_NAME].split("/")
        return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)

    def send_config(self, config: Mapping[str, Any]) -> None:
        values = {self._name(key): text[:_MAX_VALUE] for key, text in _as_texts(config)}
        known = self._client.get_run(self._id).data
        new = [Param(key, text) for key, text in values.items() if key not in known.params]
        # A parameter can never change, so a value that a resume has changed is a tag.
        changed = [
            RunTag(f"resumed.{key}", text)
            for key, text in values.items()
            if known.tags.get(f"resumed.{key}", known.params.get(key, text)) != text
        ]
        self._client.log_batch(self._id, params=new, tags=changed, synchronous=True)

    def send_rows(self, rows: Sequence[Row]) -> None:
        now = int(time.time() * 1000)
        names = {name: self._name(name) for name in set().union(*rows)}
        metrics = [
            Metric(names[name], value, now, int(row["steps"]))
            for row in rows
            for name, value in row.items()
        ]
        self._client.log_batch(self._id, metrics=metrics, synchronous=True)

    def send_report(self, page: str) -> None:
        self._client.log_text(self._id, page, f"{self._prefix}report.html")

    def close(self, state: str) -> None:
        if not self._is_users:
            self._client.set_terminated(self._id, _STATUSES[state])


def _as_texts(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each dotted key with its value, as a command line would give it."""
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _as_texts(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value if isinstance(value, str) else json.dumps(value)
