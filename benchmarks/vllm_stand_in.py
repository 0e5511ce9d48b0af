"""A server on loopback that runs a real model behind vLLM's routes, for tests and a benchmark.

Its fields, defaults, status codes and errors follow the source of vLLM 0.36. It shares no code with
Tiltyard: peft applies the adapters, and transformers' processors shape the distribution. Like vLLM
with `--max-loras 1`, it holds one adapter's weights at a time, and reads another's from the disk.
"""

import copy
import inspect
import json
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from peft import PeftModel
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

# A request that leaves one of these out gets the model's own value, or else this one.
_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


class Refusal(Exception):
    """An error in vLLM's form."""

    def __init__(self, code: int, kind: str, message: str) -> None:
        self.code = code
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}


class CompletionRequest(BaseModel):
    """The fields that the stand-in implements. vLLM ignores unknown ones, and this refuses them."""

    model_config = ConfigDict(extra="forbid", strict=True)

    model: str
    prompt: list[NonNegativeInt] = Field(min_length=1)
    max_tokens: int = Field(16, ge=1)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    presence_penalty: float = Field(0, ge=0, le=0)
    frequency_penalty: float = Field(0, ge=0, le=0)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop_token_ids: list[int] = []
    ignore_eos: bool = False
    logprobs: int | None = Field(None, ge=0, le=20)
    return_token_ids: bool = False


@dataclass
class _Row:
    request: CompletionRequest
    adapter: str | None  # its path
    done: Future[None] = field(default_factory=Future)
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    finish_reason: str | None = None
    generator: torch.Generator = field(default_factory=torch.Generator)


@dataclass
class StandIn:
    """The server. As a context manager, it listens at `url`."""

    model: str
    bfloat16: bool = False
    logprobs_mode: str = "raw_logprobs"
    enable_lora: bool = True
    allow_runtime_lora_updating: bool = True
    max_lora_rank: int = 16
    max_model_len: int = 2048
    api_key: str | None = None
    gather_seconds: float = 0.005  # A batch begins once no request has come for this long.
    on_batch: Callable[[list[CompletionRequest]], None] = lambda _: None
    port: int = 0

    def __post_init__(self) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        self.base = transformers.AutoModelForCausalLM.from_pretrained(self.model, dtype="float32")
        self.adapters: dict[str, str] = {}  # paths, by name
        self.history: list[tuple[str, str]] = []  # "load" or "unload", and the name
        self._active: tuple[str | None, Any] = "", None
        self._engine = threading.Lock()
        is_renamed = "cache" in inspect.signature(self.base.forward).parameters
        self._cache_name = "cache" if is_renamed else "past_key_values"

    @property
    def url(self) -> str:
        """The address to give a client."""
        return f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Listen, on the same port as before if there was one, and with no adapter."""
        self.adapters, self._active = {}, ("", None)
        self._rows: queue.SimpleQueue[_Row] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self._http = _Server(("127.0.0.1", self.port), _Handler)
        self._http.stand_in, self.port = self, self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        threading.Thread(target=self._work, args=[self._rows, self._stopped], daemon=True).start()

    def stop(self) -> None:
        """Stop listening, and drop the requests under way without an answer."""
        self._stopped.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, method: str, route: str, key: str | None, body: Any) -> tuple[int, Any]:
        """Return the status and the body for one request."""
        routes = {
            ("GET", "/v1/models"): self._list_models,
            ("POST", "/tokenize"): self._tokenize,
            ("POST", "/v1/completions"): self._complete,
        }
        if self.allow_runtime_lora_updating:
            routes["POST", "/v1/load_lora_adapter"] = self._load
            routes["POST", "/v1/unload_lora_adapter"] = self._unload
        if self.api_key and route.startswith("/v1") and key != f"Bearer {self.api_key}":
            return 401, {"error": "Unauthorized"}
        if (method, route) not in routes:
            return 404, {"detail": "Not Found"}
        try:
            return 200, routes[method, route](body)
        except ValidationError as error:
            return 400, Refusal(400, "Bad Request", str(error)).body
        except Refusal as refusal:
            return refusal.code, refusal.body

    def _list_models(self, _: None) -> Any:
        cards = [{"id": self.model, "root": self.model, "max_model_len": self.max_model_len}]
        for name, path in list(self.adapters.items()):
            cards.append({"id": name, "root": path, "parent": self.model})
        blank = {"object": "model", "owned_by": "vllm", "parent": None, "max_model_len": None}
        return {"object": "list", "data": [blank | card for card in cards]}

    def _tokenize(self, body: Any) -> Any:
        special = body.get("add_special_tokens", True)
        ids = self.tokenizer.encode(body["prompt"], add_special_tokens=special)
        return {"count": len(ids), "max_model_len": self.max_model_len, "tokens": ids}

    def _load(self, body: Any) -> str:
        name, path = body["lora_name"], body["lora_path"]
        with self._engine:
            if name in self.adapters:
                words = f"The lora adapter '{name}' has already been loaded."
                raise Refusal(400, "InvalidUserInput", words)
            try:
                self._activate(path)
            except FileNotFoundError:
                words = f"Loading lora {name} failed: No adapter found for {path}"
                raise Refusal(404, "NotFoundError", words) from None
            except (ValueError, RuntimeError) as error:
                raise Refusal(500, "InternalServerError", str(error)) from None
            self.adapters[name] = path
            self.history.append(("load", name))
        return f"Success: LoRA adapter '{name}' added successfully."

    def _unload(self, body: Any) -> str:
        if self.adapters.pop(name := body["lora_name"], None) is None:
            raise Refusal(404, "NotFoundError", f"The lora adapter '{name}' cannot be found.")
        self.history.append(("unload", name))
        return f"Success: LoRA adapter '{name}' removed successfully."

    def _activate(self, path: str | None) -> Any:
        if self._active[0] != path:
            model = copy.deepcopy(self.base, {id(one): one for one in self.base.parameters()})
            model = model if path is None else self.apply_adapter(model, path)
            self._active = path, _round_to_bfloat16(model) if self.bfloat16 else model
        return self._active[1]

    def apply_adapter(self, model: Any, path: str) -> Any:
        """Return the model with the adapter in that folder."""
        if not self.enable_lora:
            raise RuntimeError("LoRA is not enabled.")
        rank = json.loads(Path(path, "adapter_config.json").read_text())["r"]
        if rank > self.max_lora_rank:
            raise ValueError(
                f"LoRA rank {rank} is greater than max_lora_rank {self.max_lora_rank}."
            )
        return PeftModel.from_pretrained(model, path)

    def _complete(self, body: Any) -> Any:
        request, stopped = CompletionRequest.model_validate(body), self._stopped
        row = _Row(request, self.adapters.get(request.model))
        if row.adapter is None and request.model != self.model:
            raise Refusal(404, "NotFoundError", f"The model `{request.model}` does not exist.")
        if len(request.prompt) >= self.max_model_len:
            words = f"This model's maximum context length is {self.max_model_len} tokens."
            raise Refusal(400, "BadRequestError", words)
        if max(request.prompt) >= self.base.config.vocab_size:
            raise Refusal(400, "BadRequestError", "A token id is out of vocabulary")
        self._rows.put(row)
        while not (row.done.done() or stopped.is_set()):
            with suppress(TimeoutError):
                row.done.result(0.05)
        if stopped.is_set():
            raise CancelledError
        row.done.result()
        choice = {
            "index": 0,
            "text": self.tokenizer.decode(row.tokens, skip_special_tokens=True),
            "finish_reason": row.finish_reason,
            "logprobs": None if request.logprobs is None else {"token_logprobs": row.log_probs},
            "token_ids": row.tokens if request.return_token_ids else None,
        }
        return {"object": "text_completion", "model": request.model, "choices": [choice]}

    def _work(self, rows: queue.SimpleQueue[_Row], stopped: threading.Event) -> None:
        waiting: list[_Row] = []
        while not stopped.is_set():
            with suppress(queue.Empty):
                while True:
                    waiting.append(rows.get(timeout=self.gather_seconds if waiting else 0.1))
            if batch := [row for row in waiting if row.adapter == waiting[0].adapter]:
                waiting = [row for row in waiting if row.adapter != batch[0].adapter]
                try:
                    self.on_batch([row.request for row in batch])
                    with self._engine, torch.no_grad():
                        self._generate(self._activate(batch[0].adapter), batch)
                except Exception as error:
                    for row in (row for row in batch if not row.done.done()):
                        row.done.set_exception(Refusal(500, "InternalServerError", repr(error)))

    def _generate(self, model: Any, batch: list[_Row]) -> None:
        """Each distinct prompt goes through the model once, as with vLLM's prefix cache."""
        prompts = list(dict.fromkeys(tuple(row.request.prompt) for row in batch))
        width = max(map(len, prompts))
        ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts])
        mask = (torch.arange(width) >= torch.tensor([[width - len(one)] for one in prompts])).long()
        kept, cache = [prompts.index(tuple(row.request.prompt)) for row in batch], None
        for row in batch:
            seed = row.request.seed
            row.generator.manual_seed(row.generator.seed() if seed is None else seed)
        while batch:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs = {"attention_mask": mask, "position_ids": positions, self._cache_name: cache}
            outputs = model(input_ids=ids, **inputs, use_cache=True, logits_to_keep=1)
            for row, logits in zip(batch, outputs.logits[kept], strict=True):
                self._sample(row, logits)
            kept = [place for place, row in zip(kept, batch, strict=True) if not row.finish_reason]
            if batch := [row for row in batch if not row.finish_reason]:
                (cache := outputs.past_key_values).reorder_cache(torch.tensor(kept))
                ids = torch.tensor([row.tokens[-1:] for row in batch])
                mask, kept = torch.cat([mask[kept], torch.ones_like(ids)], 1), [*range(len(batch))]

    def _sample(self, row: _Row, logits: torch.Tensor) -> None:
        request, own = row.request, self.base.generation_config
        given = {name: getattr(own, name) for name in _SAMPLING}, request.model_dump()
        options = _SAMPLING | {k: v for each in given for k, v in each.items() if v is not None}
        shaped = _processors(options)(torch.tensor([request.prompt + row.tokens]), logits.clone())[
            0
        ]
        if options["temperature"]:
            sums = shaped.softmax(0).double().cumsum(0)
            draw = 1 - torch.rand((), generator=row.generator, dtype=torch.float64)
            token = int(torch.searchsorted(sums, draw * sums[-1]))
        else:
            token = int(shaped.argmax())
        reported = shaped if self.logprobs_mode == "processed_logprobs" else logits[0]
        row.tokens.append(token)
        row.log_probs.append(max(float(reported.log_softmax(0)[token]), -9999.0))
        ends = [self.tokenizer.eos_token_id, *torch.tensor(own.eos_token_id).view(-1).tolist()]
        limit = min(request.max_tokens, self.max_model_len - len(request.prompt))
        if token in request.stop_token_ids + ends * (not request.ignore_eos):
            row.finish_reason = "stop"
        elif len(row.tokens) >= limit:
            row.finish_reason = "length"
        if row.finish_reason:
            row.done.set_result(None)


def _processors(options: dict[str, Any]) -> Any:
    kinds = {
        "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
        "temperature": transformers.TemperatureLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
    }
    used = [name for name in kinds if 0 < options[name] != _SAMPLING[name]]
    return transformers.LogitsProcessorList(kinds[name](options[name]) for name in used)


def _round_to_bfloat16(model: Any) -> Any:
    """Round each weight and each layer's output. True bfloat16 is too slow on most CPUs."""

    def rounded(_module: Any, _inputs: Any, output: Any) -> Any:
        return output.bfloat16().float() if isinstance(output, torch.Tensor) else output

    for weight in model.parameters():
        weight.data.copy_(weight.data.bfloat16())
    for module in model.modules():
        module.register_forward_hook(rounded)
    return model


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    stand_in: StandIn


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = (
            self.command,
            self.path,
            self.headers["Authorization"],
            json.loads(content or "null"),
        )
        with suppress(CancelledError, OSError):
            status, body = self.server.stand_in.answer(*asked)
            reply = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_: Any) -> None:
        pass
