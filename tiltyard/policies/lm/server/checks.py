"""The checks that a sampling server suits a run, before the first update.

`check_server` needs no weights, so it runs as the run is planned. `compare_models` runs once a role
has loaded the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, TokenSequence, Weights
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.lm.sampler import TurnRequest
from tiltyard.policies.lm.server.adapters import Adapters
from tiltyard.policies.lm.server.client import ServerClient, ServerFault
from tiltyard.policies.lm.server.sampler import SamplingServer, ServerSampler

_FIRST_ANSWER_SECONDS = 30
_PROBED_IDS = 200
_PROMPT_TOKENS, _NEW_TOKENS, _COMPLETIONS = 128, 12, 8
_HOT = 2.0  # At this temperature, raw log-probabilities are far from those that were sampled from.
# A trial adapter's strength doubles until it moves the log-probabilities well beyond their gap.
_STRENGTHS = 0.04 * 2.0 ** np.arange(8)
_MARGIN = 0.05


def check_server(
    adapters: Adapters, shapes: Mapping[str, tuple[int, ...]], chat: ChatTokenizer, longest: int
) -> None:
    """Refuse a server that cannot be reached, or cannot take the run's prompts and adapters."""
    config = adapters.config
    client = ServerClient(config)
    context = _base_model(client).get("max_model_len")
    if isinstance(context, int) and context < longest:
        raise BadInput(
            f"{client.title} takes {context:,} tokens, and a prompt with its completion may have "
            f"{longest:,}. Start it with --max-model-len {longest}, or give "
            f"policy.max_tokens={context}."
        )
    if config.max_gap is not None:
        _check_tokenizer(client, chat.tokenizer)
    trial = Adapters.new(config, adapters.description)
    blank = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    with _as_bad_input(), trial.in_use():
        if failure := trial.load(client, trial.name_for("blank"), blank):
            raise trial.refusal(client, failure)


def _base_model(client: ServerClient) -> Mapping[str, Any]:
    response = client.send("/v1/models", timeout=_FIRST_ANSWER_SECONDS)
    if response.is_transient:
        raise BadInput(
            f"{client.title} cannot be reached. {client.describe(response)} Start it and wait "
            "until it is ready, or give collect.sampler.url=null to sample without it."
        )
    if response.status in (404, 405):  # A proxy may hide this route, which sampling does not need.
        return {}
    with suppress(LookupError, TypeError, AttributeError, StopIteration):
        card: Mapping[str, Any] = next(
            one for one in response.body["data"] if not one.get("parent")
        )
        if card.get("owned_by") == "sglang":
            raise BadInput(f"{client.title} is SGLang. Only vLLM's routes are supported.")
        return card
    raise BadInput(f"{client.title} lists no model at /v1/models. {client.describe(response)}")


def _check_tokenizer(client: ServerClient, tokenizer: Any) -> None:
    """Both sides encode a text of tokens from all over the vocabulary.

    A proxy may hide this route. A wrong model then still shows in its log-probabilities.
    """
    text = tokenizer.decode(np.linspace(0, len(tokenizer) - 1, _PROBED_IDS).astype(int).tolist())
    for start in (0, len(text) // 2, len(text) - _PROBED_IDS):
        part = text[max(0, start) :][:_PROBED_IDS]  # A short one fits any context.
        response = client.send("/tokenize", {"prompt": part, "add_special_tokens": False})
        theirs = response.body.get("tokens") if isinstance(response.body, dict) else None
        if theirs is not None and theirs != tokenizer.encode(part, add_special_tokens=False):
            raise BadInput(
                f"{client.title} has another tokenizer than policy.model, so the same ids would "
                "mean other text. It should serve the same base model."
            )


def compare_models(
    server: SamplingServer,
    config: TextConfig,
    chat: ChatTokenizer,
    question: str,
    network: LanguageModel,
) -> None:
    """Refuse a server whose log-probabilities are not the network's, with an adapter or without."""
    (prompt,) = chat.encode_prompts([[{"role": "user", "content": question or "?"}]])
    room = min(_PROMPT_TOKENS, chat.max_tokens // 2)
    probe = _Probe(server, network, prompt[-room:], min(_NEW_TOKENS, room), chat.end_ids)
    with _as_bad_input():
        with probe.serving("blank", 0):
            turns = probe.sample(1)
            gap = probe.gap(turns, 0)
            if gap > (limit := server.adapters.config.max_gap or np.inf):
                raise BadInput(
                    f"{probe.title} gives log-probabilities that differ from those of "
                    f"policy.model={config.model} by {gap:.2g} on average, which is over "
                    f"collect.sampler.max_gap={limit:g}. It should serve the same base model, "
                    "quantised alike, with --logprobs-mode processed_logprobs."
                )
            if (config.temperature, config.top_p) != (1, 1):
                _check_processed(probe)
        _check_adapter(probe, turns, gap)


def _check_processed(probe: "_Probe") -> None:
    turns = probe.sample(_HOT)
    if probe.gap(turns, 0) < probe.gap(turns, 0, _HOT):
        raise BadInput(
            f"{probe.title} gives raw log-probabilities, from before policy.temperature and "
            "policy.top_p. Start it with --logprobs-mode processed_logprobs, or leave both at 1."
        )


def _check_adapter(probe: "_Probe", plain: Sequence[TokenSequence], gap: float) -> None:
    """A run's first adapter changes nothing, so a random one is tried.

    If it moves the log-probabilities by five times the gap, half of that effect must show. Beside a
    wide gap, as with one side quantised, it is only asked which of the two models is the nearer.
    """
    shift = cache(partial(probe.gap, plain))
    for factor, allowed in ((5, 0.5), (2, 1.0)):
        if strength := next((one for one in _STRENGTHS if shift(one) > factor * gap + _MARGIN), 0):
            with probe.serving("random", strength):
                turns = probe.sample(1)
            with_it, without = probe.gap(turns, strength), probe.gap(turns, 0)
            if with_it <= allowed * without:
                return
            raise BadInput(
                f"{probe.title} ignores all or part of an adapter that it has loaded, so it would "
                f"not sample what is learned. Its log-probabilities were {with_it:.2g} from ours "
                f"with the adapter, and {without:.2g} from ours without. Check that it applies "
                "LoRA to every layer that the run trains."
            )


class _Probe:
    """One prompt, and random adapters of any strength, on the server and in the network."""

    def __init__(
        self,
        server: SamplingServer,
        network: LanguageModel,
        prompt: Array,
        limit: int,
        end_ids: frozenset[int],
    ) -> None:
        self._adapters, self._network, self._end_ids = server.adapters, network, end_ids
        self._sampler = ServerSampler(replace(server, top_p=1), cancelled=lambda: False)
        self._request = TurnRequest(prompt, limit, 1, rng := np.random.default_rng(0))
        self.title = self._sampler.client.title
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        # Each matrix keeps its input's scale, so an adapter adds `strength` times that to a layer.
        self._unit = {
            name: rng.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
            for name, shape in shapes.items()
        }

    def _weights(self, strength: float) -> Weights:
        description = self._adapters.description
        factor = np.float32((strength * description["r"] / description["lora_alpha"]) ** 0.5)
        return {name: factor * array for name, array in self._unit.items()}

    @contextmanager
    def serving(self, label: str, strength: float) -> Iterator[None]:
        name = self._adapters.name_for(label)
        self._sampler.use_adapter(name, self._weights(strength))
        yield
        self._adapters.unload(self._sampler.client, [name])

    def sample(self, temperature: float) -> list[TokenSequence]:
        requests = [replace(self._request, temperature=temperature)] * _COMPLETIONS
        return self._sampler.complete(requests, self._end_ids)

    @torch.no_grad()
    def gap(self, turns: Sequence[TokenSequence], strength: float, temperature: float = 1) -> float:
        """Return the mean distance of the server's log-probabilities from the network's."""
        network, weights = self._network, self._weights(strength)
        with network.use_weights({name: torch.from_numpy(one) for name, one in weights.items()}):
            batches = network.micro_batches([[turn] for turn in turns])
            ours = torch.cat([network.forward(batch, temperature).log_probs for batch in batches])
        theirs = np.concatenate([turn.log_probs for turn in turns])
        return float(np.abs(ours.cpu().numpy() - theirs).mean())


@contextmanager
def _as_bad_input() -> Iterator[None]:
    """Before training, a fault of the server is a fault of the input."""
    try:
        yield
    except ServerFault as fault:
        raise BadInput(str(fault)) from None
