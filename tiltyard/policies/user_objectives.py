"""A user's own advantage and loss: functions that are given the arguments which they name.

The advantage sees one whole group, and the loss one whole completion. Neither can therefore depend
on how an update is split among collectors, learners and micro-batches.
"""

import inspect
import reprlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.errors import BadInput, RunFailed, suggest, wrap_user_errors
from tiltyard.core.payloads import Array, Tally
from tiltyard.core.references import resolve

MAX_METRICS, _MAX_NAME = 64, 64  # for each function, and characters in a metric's name


class _UserFunction:
    """A function that `policy.KIND` names, whose parameters have been checked."""

    kind: ClassVar[str]
    offered: ClassVar[tuple[str, ...]]

    def __init__(self, reference: str) -> None:
        key = f"policy.{self.kind}"
        self._title, self._function = f"{key}={reference}", resolve(reference, key)
        if inspect.isclass(self._function) or not callable(self._function):
            raise BadInput(f"{self._title} should be a function.")
        parameters = inspect.signature(self._function).parameters.values()
        named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        valid = [*self.offered, "log_metric"]
        for one in named:
            if one.name not in valid and one.default is one.empty:
                raise BadInput(
                    f"{self._title} has the parameter {one.name}, which it cannot be given."
                    f"{suggest(one.name, valid)} Valid: {', '.join(valid)}."
                )
        bound = self._function.keywords if isinstance(self._function, partial) else ()
        self.asks = [one.name for one in named if one.name in valid and one.name not in bound]
        if not self.asks:
            raise BadInput(f"{self._title} should name its arguments, from: {', '.join(valid)}.")
        self._metric_names: set[str] = set()

    def _call(self, arguments: Mapping[str, Any], tally: Tally) -> Any:
        arguments = {**arguments, "log_metric": partial(self._log, tally)}
        with wrap_user_errors(f"function {self._title}"):
            return self._function(**{name: arguments[name] for name in self.asks})

    def _log(self, tally: Tally, name: str, value: Any) -> None:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_NAME):
            raise self._fault(
                f"logged a metric as {reprlib.repr(name)}. "
                f"A name is 1 to {_MAX_NAME} printable characters"
            )
        self._metric_names.add(name)
        if len(self._metric_names) > MAX_METRICS:
            raise self._fault(f"logged more than {MAX_METRICS} metrics. The last was {name}")
        if (numbers := _as_numbers(value)) is None:
            raise self._fault(f"logged {reprlib.repr(value)} as {name}, which should be numbers")
        finite = numbers[np.isfinite(numbers)]
        tally.add_sum(f"{self.kind}/{name}", float(finite.sum()), finite.size)

    def _fault(self, what: str) -> RunFailed:
        return RunFailed(f"The function {self._title} {what}.")


class UserAdvantage(_UserFunction):
    """The function `policy.advantage`, which a collector calls with each group that it keeps."""

    kind = "advantage"
    offered = (
        *("rewards", "advantages", "scores", "lengths", "cut_off"),
        *("completions", "completion_ids", "log_probs", "row"),
    )

    def __call__(
        self, arguments: Mapping[str, Any], lengths: Sequence[int], tally: Tally
    ) -> list[Array]:
        """Return an array for each completion, with one number or with one for each token."""
        rewards = reprlib.repr(arguments["rewards"].tolist())  # The function may change them.
        returned = self._call(arguments, tally)
        is_listed = isinstance(returned, list | tuple) or getattr(returned, "ndim", 0) > 0
        if not is_listed or len(returned) != len(lengths):
            raise self._fault(
                f"returned {_described(returned)} for a group of {len(lengths)} completions. "
                "It should return one advantage for each"
            )
        advantages = []
        for item, length in zip(returned, lengths, strict=True):
            numbers = _as_numbers(item)
            if numbers is None or numbers.shape not in ((), (length,)):
                raise self._fault(
                    f"returned {_described(item)} for a completion of {length} tokens. "
                    "It should be one number, or one for each token"
                )
            if not (abs(numbers) <= np.finfo(np.float32).max).all():
                raise self._fault(f"returned NaN or infinity for the rewards {rewards}")
            advantages.append(numbers.astype(np.float32))
        return advantages


class UserLoss(_UserFunction):
    """The function `policy.loss`, which the learner calls with each completion's tokens."""

    kind = "loss"
    offered = (
        *("log_probs", "old_log_probs", "ref_log_probs", "ratios", "advantages", "entropies"),
        *("reward", "clip", "clip_high"),
    )

    def __call__(self, arguments: Mapping[str, Any], tally: Tally) -> Tensor:
        """Return each token's loss. The function gets copies, which it may change in place."""
        tokens = len(arguments["log_probs"])
        asked = {name: value for name, value in arguments.items() if name in self.asks}
        copies = {name: one.clone() for name, one in asked.items() if isinstance(one, Tensor)}
        losses = self._call(asked | copies, tally)
        if not isinstance(losses, Tensor) or losses.shape != (tokens,):
            raise self._fault(
                f"returned {_described(losses)} for a completion of {tokens} tokens. It should "
                "return a tensor with a loss for each token, which Tiltyard then averages"
            )
        if not losses.requires_grad:
            raise self._fault(
                "returned a loss with no gradient. Compute it in torch from log_probs, ratios or "
                "entropies. To leave out a completion, return 0 * log_probs"
            )
        if not losses.isfinite().all():
            raise self._fault("returned a loss that is NaN or infinite")
        # A finite loss may have no finite slope, as a root has none at 0.
        for copy in (copy for copy in copies.values() if copy.requires_grad):
            copy.register_hook(self._check_gradient)
        return losses

    def _check_gradient(self, gradient: Tensor) -> None:
        if not gradient.isfinite().all():
            raise self._fault("returned a loss whose gradient is NaN or infinite")


def _as_numbers(value: Any) -> Array | None:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", torch.float64).numpy()
    try:
        numbers = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    return numbers.astype(float) if numbers.dtype.kind in "biuf" else None


def _described(value: Any) -> str:
    kind = "a tensor" if isinstance(value, Tensor) else "an array"
    if isinstance(value, Tensor | np.ndarray):
        return f"{kind} of shape {list(value.shape)}"
    return f"{len(value)} items" if isinstance(value, list | tuple) else reprlib.repr(value)
