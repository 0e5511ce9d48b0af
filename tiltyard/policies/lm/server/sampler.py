"""The sampler that asks a server for its completions, as token ids with their log-probabilities."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.payloads import Broadcast, TokenSequence, Weights
from tiltyard.policies.lm.sampler import TurnRequest
from tiltyard.policies.lm.server.adapters import Adapters
from tiltyard.policies.lm.server.client import Outage, Response, ServerClient, ServerFault

# vLLM takes each of these from the model's generation_config.json, unless a request gives it.
_NEUTRAL = {
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_MALFORMED = (LookupError, TypeError, ValueError, OverflowError)


@dataclass(frozen=True)
class SamplingServer:
    """What a role needs to sample from a run's server."""

    adapters: Adapters
    vocabulary: int
    top_p: float
    max_lag: int


class ServerSampler:
    """Samples from a server, and gives it the adapter again if it has restarted."""

    def __init__(self, server: SamplingServer, cancelled: Callable[[], bool]) -> None:
        self._server, self._adapters = server, server.adapters
        self.client = ServerClient(server.adapters.config, cancelled)
        self._name = ""
        self._weights: Weights = {}
        self._outage: Outage | None = None
        self._recoveries: list[str] = []

    def use_version(self, broadcast: Broadcast) -> None:
        """Sample with these weights from now on, and unload those that no collector can be using.

        Every rollout under way will be learned from at this version or a later one. So the bound on
        lag says how old its weights can be, and the collectors need not hear from one another.
        """
        self._adapters.unload_before(self.client, broadcast.version - self._server.max_lag)
        self.use_adapter(self._adapters.name_of(broadcast), broadcast.weights)

    def use_adapter(self, name: str, weights: Weights) -> None:
        """Load these weights under the name, and sample with them from now on."""
        self._name, self._weights = name, weights
        while failure := self._adapters.load(self.client, name, weights):
            self._wait(failure)

    def complete(
        self, requests: Sequence[TurnRequest], end_ids: Collection[int]
    ) -> list[TokenSequence]:
        """Return each completion, with the log-probabilities that the server reports."""
        bodies = [self._body(request, end_ids) for request in requests]
        turns: dict[int, TokenSequence] = {}
        while rows := [row for row in range(len(requests)) if row not in turns]:
            responses = self.client.send_all("/v1/completions", [bodies[row] for row in rows])
            failures = []
            for row, response in zip(rows, map(_unless_aborted, responses), strict=True):
                if response.is_ok:
                    turns[row] = self._read(requests[row], response.body)
                elif response.is_transient or response.status == 404:  # It has lost the adapter.
                    failures.append(response)
                else:
                    refusal = f"refused a request. {self.client.describe(response)}"
                    raise ServerFault(f"{self.client.title} {refusal}")
            if self._outage and len(failures) < len(rows):
                self._recoveries.append(self._outage.summary())
                self._outage = None
            if failures:
                self._wait(failures[0])
                self.use_adapter(self._name, self._weights)
        return [turns[row] for row in range(len(requests))]

    def take_recoveries(self) -> list[str]:
        """Return a message for the server's failures since the last call, if it has had any."""
        recoveries, self._recoveries = self._recoveries, []
        return recoveries[:1]

    def _wait(self, failure: Response) -> None:
        self._outage = self._outage or Outage(self.client, failure)
        self._outage.wait(failure)

    def _body(self, request: TurnRequest, end_ids: Collection[int]) -> dict[str, Any]:
        """Each completion is a request with its own seed, which a retry repeats."""
        return _NEUTRAL | {
            "model": self._name,
            "prompt": request.prompt.tolist(),
            "max_tokens": int(request.limit),
            "temperature": request.temperature,
            "top_p": self._server.top_p,
            "seed": int(request.rng.integers(2**31)),
            "stop_token_ids": sorted(end_ids),
            "ignore_eos": not end_ids,
            "logprobs": 1,
            "return_token_ids": True,
        }

    def _read(self, request: TurnRequest, body: Any) -> TokenSequence:
        with suppress(*_MALFORMED):
            (choice,) = body["choices"]
            tokens = np.array(choice["token_ids"], np.int64)
            log_probs = np.array(choice["logprobs"]["token_logprobs"], np.float32)
            is_whole = tokens.shape == log_probs.shape == (len(tokens),)
            if is_whole and 0 < len(tokens) <= request.limit and np.isfinite(log_probs).all():
                if tokens.min() >= 0 and tokens.max() < self._server.vocabulary:
                    return TokenSequence.of(request.prompt, tokens, log_probs)
                raise ServerFault(
                    f"{self.client.title} sampled a token that policy.model does not have. It "
                    "should serve the same base model."
                )
        raise ServerFault(
            f"{self.client.title} gave no completion with token ids and a log-probability for "
            "each. It should be a vLLM server that knows the option return_token_ids."
        )


def _unless_aborted(response: Response) -> Response:
    """A server that is shutting down answers 200, with as much as it had sampled."""
    with suppress(*_MALFORMED):
        if response.body["choices"][0]["finish_reason"] == "abort":
            return Response(0, "It aborted a request")
    return response
