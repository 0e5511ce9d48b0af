"""Conversations in which tools, an environment or `task.reply` answer the model.

Each attempt advances on its own. The generator's thread hands over a reply and goes on, and another
thread waits for the worker that answers it. An attempt with an environment keeps that thread, and
its worker, until it ends.
"""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

from tiltyard.core.errors import Cancelled, RunFailed
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.environment import EnvironmentClass, TextEnvironment
from tiltyard.tasks.interface import (
    UNREAD_CALL,
    Episode,
    Message,
    Messages,
    PlainText,
    Reply,
    shorten,
)
from tiltyard.tasks.reward_process import POLL_SECONDS, NoResult
from tiltyard.tasks.tools import Tool, answer_call
from tiltyard.tasks.workers import Resolver, Worker, WorkerPool

_SUSPECT_CALLS = 8  # If so many calls of a tool all fail, it may have a bug.
_SUSPECT_PROBLEMS = 8  # If so many problems in a row lose every attempt, the environment is broken.


@dataclass
class Progress:
    """What has happened in one attempt, apart from its messages."""

    tool_calls: int = 0
    tool_errors: int = 0
    rewards: list[float] = field(default_factory=list)  # of the environment's steps
    failure: str | None = None  # why its environment was lost

    @staticmethod
    def metric_names(config: TaskConfig) -> list[str]:
        """Return the names of the metrics that such a task has."""
        tools = ["tool_calls", "tool_errors"] if config.tools else []
        return ["turns"] * config.converses + tools + ["env_failures"] * bool(config.env)

    def metrics(self, config: TaskConfig, turns: int) -> dict[str, float]:
        """Return the attempt's own value of each metric."""
        counts = {"turns": turns, "tool_calls": self.tool_calls, "tool_errors": self.tool_errors}
        counts["env_failures"] = bool(self.failure)
        return {name: float(counts[name]) for name in self.metric_names(config)}


@dataclass
class LostProblems:
    """Counts the problems since an attempt last got through. A refill may have just one."""

    count: int = _SUSPECT_PROBLEMS  # An environment that has never worked gets no second batch.


class _Host:
    """The side of a worker that runs the user's code."""

    def __init__(
        self, tools: Mapping[str, Tool], kind: EnvironmentClass | None, limit: int, wait: Resolver
    ) -> None:
        self._tools, self._kind, self._limit, self._wait = tools, kind, limit, wait
        self._environment: TextEnvironment | None = None

    def call_tool(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        text, is_error = answer_call(self._tools, name, arguments, self._wait)
        return shorten(text, self._limit), is_error

    def reset(self, row: Mapping[str, Any]) -> str:
        assert self._kind is not None
        self._environment = TextEnvironment(self._kind, self._wait)
        message = self._environment.reset(row)
        return shorten(message, len(message))  # A prompt is never cut.

    def step(self, reply: str) -> tuple[str, float, bool]:
        assert self._environment is not None
        message, reward, done = self._environment.step(reply)
        return shorten(message, self._limit), reward, done

    def close(self) -> None:
        environment, self._environment = self._environment, None
        if environment is not None:
            environment.close()


def worker_pool(
    config: TaskConfig, tools: Mapping[str, Tool], kind: EnvironmentClass | None
) -> WorkerPool:
    """Return a pool whose workers run these tools and this environment. It starts on first use."""
    return WorkerPool(partial(_Host, tools, kind, config.max_result_chars), config.timeout)


@dataclass(eq=False)
class _Attempt:
    index: int
    episode: Episode
    progress: Progress = field(default_factory=Progress)
    inbox: SimpleQueue[Reply | None] = field(default_factory=SimpleQueue)  # None ends it.


class Conversations:
    """The turns of a batch of episodes, whose tools and environments run side by side."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        config: TaskConfig,
        pool: WorkerPool,
        lost: LostProblems,
        replier: Callable[[Episode], str | None] | None,
        cancelled: Callable[[], bool],
    ) -> None:
        self._config, self._pool, self._replier = config, pool, replier
        self._lost, self._cancelled = lost, cancelled
        self.reads_calls = bool(config.tools)
        self._attempts = [_Attempt(*pair) for pair in enumerate(episodes)]
        for attempt in self._attempts:
            attempt.episode.progress = attempt.progress
        if config.tools or config.env:
            pool.start(cancelled)
        self._threads = ThreadPoolExecutor(config.concurrency)
        self._changed = threading.Condition()  # It guards the three fields below.
        self._ready: list[int] = [] if config.env else list(range(len(episodes)))
        self._busy: dict[int, float] = {}  # when each attempt that is being answered began to be
        self._error: BaseException | None = None
        self._calls: list[tuple[str, bool]] = []  # each one's tool, and whether it failed
        self._has_begun = self._is_closed = False

    def ready(self, patience: float) -> list[int]:
        """Wait for episodes whose turn it is, and return their indices, or none at the end.

        It also waits for calls that began less than `patience` seconds ago, so that quick ones end
        up in one batch. A slow call thus delays the others once at most.
        """
        if self._config.env and not self._has_begun:
            self._has_begun = True
            for attempt in self._attempts:
                self._submit(self._play, attempt)
        latest = float("inf")
        with self._changed:
            while self._busy and not self._error:
                if self._cancelled():
                    raise Cancelled
                now, left = time.monotonic(), POLL_SECONDS
                if self._ready:
                    latest = min(latest, now + patience)
                    if (left := min(latest, max(self._busy.values()) + patience) - now) <= 0:
                        break
                self._changed.wait(min(left, POLL_SECONDS))
            if self._error:
                raise self._error
            ready, self._ready = sorted(self._ready), []
        if not ready:
            self._report_failures()
            self._report_failing_tools()
        return ready

    def answer(self, indices: Sequence[int]) -> None:
        """Begin to answer the latest replies of these episodes."""
        for attempt in (self._attempts[index] for index in indices):
            episode, reply = attempt.episode, attempt.episode.replies[-1]
            episode.messages.append(reply.message)
            if self._config.env:
                self._set_busy(attempt)
                attempt.inbox.put(reply)
            elif self._is_last_turn(episode):
                continue
            elif reply.tries_call:
                self._submit(self._answer_with_tools, attempt)
            elif self._replier and (text := self._replier(episode)) is not None:
                # This is no `PlainText`: the function may write tags such as <tool_response>.
                episode.messages.append({"role": "user", "content": text})
                self._set_ready(attempt)

    def end(self, indices: Sequence[int]) -> None:
        """End these episodes, which were ready and get no turn."""
        for index in indices if self._config.env else ():
            self._set_busy(self._attempts[index])
            self._attempts[index].inbox.put(None)

    def close(self) -> None:
        """Interrupt the calls in progress, and wait until every environment has been closed."""
        self._is_closed = True
        for attempt in self._attempts:
            attempt.inbox.put(None)
        self._threads.shutdown(cancel_futures=True)

    def _is_last_turn(self, episode: Episode) -> bool:
        return episode.replies[-1].cut_off or len(episode.replies) >= self._config.max_turns

    def _submit(self, job: Callable[[_Attempt], bool], attempt: _Attempt) -> None:
        """Run a job in a thread. It returns whether the model has another turn."""

        def run() -> None:
            try:
                self._set_busy(attempt)
                if not self._is_closed and job(attempt):
                    self._set_ready(attempt)
                    return
            except BaseException as error:
                self._error = self._error or error
            with self._changed:
                self._busy.pop(attempt.index, None)
                self._changed.notify()

        self._set_busy(attempt)
        self._threads.submit(run)

    def _set_busy(self, attempt: _Attempt) -> None:
        with self._changed:
            self._busy[attempt.index] = time.monotonic()

    def _set_ready(self, attempt: _Attempt) -> None:
        episode = attempt.episode
        episode.prompt = [*episode.first_prompt, *episode.messages]
        with self._changed:
            self._busy.pop(attempt.index, None)
            self._ready.append(attempt.index)
            self._changed.notify()

    def _answer_with_tools(self, attempt: _Attempt) -> bool:
        """Run a turn's calls in their order, since one may rest on what another did."""
        reply = attempt.episode.replies[-1]
        if reply.call_error:
            self._add_result(attempt, {"name": UNREAD_CALL}, reply.call_error, is_error=True)
        for call in reply.message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            seed = hash((attempt.episode.seed, attempt.index, attempt.progress.tool_calls))
            try:
                with self._pool.lend(lambda: self._is_closed) as worker:
                    text, is_error = worker.call("call_tool", name, arguments, seed=seed)
            except NoResult as error:
                text, is_error = f"{name} {error}.", True
            self._calls.append((name, is_error))
            fields = {"name": name, "tool_call_id": call["id"]}
            self._add_result(attempt, fields, text, is_error=is_error)
        return True

    def _add_result(self, attempt: _Attempt, fields: Message, text: str, *, is_error: bool) -> None:
        attempt.progress.tool_calls += 1
        attempt.progress.tool_errors += is_error
        content = PlainText(f"Error: {text}" if is_error else text)
        attempt.episode.messages.append({"role": "tool", **fields, "content": content})

    def _play(self, attempt: _Attempt) -> bool:
        """Take an attempt through the whole life of its environment."""
        episode, is_over = attempt.episode, False
        try:
            with self._pool.lend(lambda: self._is_closed) as worker:
                row = deepcopy(dict(episode.problem.example.columns))
                first = _user_message(worker.call("reset", row, seed=episode.seed))
                episode.first_prompt = _with_request(episode.first_prompt, first)
                while not is_over:
                    self._set_ready(attempt)
                    reply = attempt.inbox.get()
                    is_over = reply is None or not self._take_turn(attempt, reply, worker)
                worker.call("close")
        except NoResult as error:
            cause = f"environment {self._config.env} {error}"
            if is_over:
                warnings.warn(f"As it was closed, the {cause}.", stacklevel=1)
            else:
                attempt.progress.failure = f"The {cause}"
        return False

    def _take_turn(self, attempt: _Attempt, reply: Reply, worker: Worker) -> bool:
        is_last = self._is_last_turn(attempt.episode)
        if reply.tries_call:
            return not is_last and self._answer_with_tools(attempt)
        text, reward, done = worker.call("step", reply.text)
        attempt.progress.rewards.append(reward)
        if text or not (done or is_last):
            attempt.episode.messages.append(_user_message(text))
        return not (done or is_last)

    def _report_failures(self) -> None:
        """A reply may hang an environment. If no attempt gets through, the fault is not theirs."""
        episodes = [attempt.episode for attempt in self._attempts]
        failures = list(dict.fromkeys(filter(None, (one.progress.failure for one in episodes))))
        is_lost = all(one.progress.failure or not one.replies for one in episodes)
        problems = len({id(one.problem) for one in episodes})
        self._lost.count = self._lost.count + problems if is_lost else 0
        if self._config.env and episodes and self._lost.count >= _SUSPECT_PROBLEMS:
            raise RunFailed(
                f"{failures[0]}, and no attempt got through. See task.timeout."
                if failures
                else f"The first messages of {self._config.env} leave no room for a reply within "
                "policy.max_tokens."
            )
        for failure in failures:
            warnings.warn(f"{failure}. That attempt fails, and is not trained on.", stacklevel=1)

    def _report_failing_tools(self) -> None:
        counts = Counter(self._calls)
        for (name, _), count in counts.items():
            if count >= _SUSPECT_CALLS and not counts[name, False]:
                warnings.warn(
                    f"Every call of the tool {name[:80]!r} in a batch failed. The saved "
                    "completions show the errors.",
                    stacklevel=1,
                )


def _user_message(text: str) -> Message:
    return {"role": "user", "content": PlainText(text)}


def _with_request(prompt: Messages, request: Message) -> Messages:
    """Put an environment's first message in the place of the row's own request."""
    return [*(prompt[:-1] if prompt[-1]["role"] == "user" else prompt), request]
