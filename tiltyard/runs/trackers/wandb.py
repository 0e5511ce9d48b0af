"""The client for Weights & Biases."""

import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

from tiltyard.runs.trackers.base import DEFAULT_PROJECT, Link, Row, Subject, Tracker

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255}
_SETTINGS = {
    "silent": True,
    "finish_timeout": 30.0,  # Without it, a server that is down keeps the program from exiting.
    "finish_timeout_raises": True,
    # W&B would also send the command line, the output and the code, any of which may hold secrets.
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class WandbTracker(Tracker):
    """A W&B run: the one that the user has open, or else one of our own."""

    title = "W&B"

    def __init__(self, subject: Subject) -> None:
        self._run: Any = wandb.run
        super().__init__(subject, is_users=self._run is not None)
        self._charted: set[str] = set()
        self._next_step = 0

    def open(self, earlier: Link) -> Link:
        run = self._run = self._run or self._start(earlier)
        if run.disabled:  # It takes every call, and keeps nothing that a resume could continue.
            return Link()
        self._next_step = run.step
        link = Link(run.id, run.project)
        if run.id != earlier.id:
            return link
        if run.offline:
            return link.after({"update": earlier.update, "steps": earlier.steps})
        return link.after(self._position_in(run.summary))  # The server knows what has reached it.

    def _start(self, earlier: Link) -> Any:
        users = wandb.setup().settings
        is_online = users.mode not in ("offline", "dryrun", "disabled")
        # `init` would ask for a key at the terminal, in the middle of the run's own output.
        if is_online and not wandb.login(prompt=False, verify=False):
            raise PermissionError("You are not logged in. Run `wandb login`, or set WANDB_API_KEY")
        return wandb.init(
            id=earlier.id or secrets.token_hex(6),
            project=users.project or earlier.project or DEFAULT_PROJECT,
            name=users.run_name or self._subject.name,
            group=users.run_group or self._subject.group,
            resume="allow",
            reinit="create_new",  # It must never be taken for a run that the user has opened.
            settings=wandb.Settings(**_SETTINGS),
        )

    def describe(self) -> str:
        run = self._run
        if run.disabled:
            return "nowhere, since its mode is disabled"
        return f"offline, in {Path(run.dir).parent}" if run.offline else f"at {run.url}"

    def send_config(self, config: Mapping[str, Any]) -> None:
        values = {self._subject.stage: config} if self._prefix else config
        self._run.config.update(values, allow_val_change=True)

    def send_rows(self, rows: Sequence[Row]) -> None:
        axis = f"{self._prefix}steps"
        for row in rows:
            values = {self._prefix + name: value for name, value in row.items()}
            for name in sorted(values.keys() - self._charted - {axis}):
                self._run.define_metric(name.replace("*", "_"), step_metric=axis)
                self._charted.add(name)
            if self._is_users:  # W&B's own step is theirs to count.
                self._run.log(values)
            else:  # W&B drops a row whose step it has had, as an amended row's is.
                step = max(int(row["steps"]), self._next_step)
                self._run.log(values, step=step, commit=True)
                self._next_step = step + 1

    def send_report(self, page: str) -> None:
        if self._run.disabled:
            return
        path = self._file("report.html")
        path.write_text(page, "utf-8")
        self._run.save(path, base_path=self._run.dir, policy="now")
        panel = wandb.Html(page, inject=False, data_is_not_path=True)
        self._run.summary[f"{self._prefix}report"] = panel

    def _file(self, name: str) -> Path:
        """Return a path among the files that W&B uploads."""
        path = Path(self._run.dir, self._prefix, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def close(self, state: str) -> None:
        if not self._is_users:
            self._run.finish(_EXIT_CODES[state])


class TensorBoardSync(WandbTracker):
    """What `wandb.init(sync_tensorboard=True)` asks for: the curves and the event file.

    W&B learns of event files by patching other libraries' writers, and then reads them as they
    grow. Ours is written again on each resume and recovery, so its rows are sent directly.
    """

    takes_report = False

    def send_config(self, config: Mapping[str, Any]) -> None:
        pass  # The user has asked only for what TensorBoard has.

    def send_rows(self, rows: Sequence[Row]) -> None:
        super().send_rows([{**row, "global_step": row["steps"]} for row in rows])

    def close(self, state: str) -> None:
        for events in self._subject.tensorboard_path.glob("events.out.tfevents.*.tiltyard"):
            copy = shutil.copyfile(events, self._file(events.name))
            self._run.save(copy, base_path=self._run.dir, policy="now")
