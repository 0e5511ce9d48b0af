"""An OpenAI-compatible server on loopback, whose answers and troubles a test chooses."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def first_allowed(schema):
    """The first value that a schema allows."""
    if "const" in schema:
        return schema["const"]
    if options := schema.get("anyOf"):
        return first_allowed(options[0])
    if "properties" in schema:
        return {name: first_allowed(one) for name, one in schema["properties"].items()}
    return schema.get("enum", ["Because."])[0]


def obeying(request):
    return json.dumps(first_allowed(request["response_format"]["json_schema"]["schema"]))


def completion(content, reason="stop", **fields):
    return {"choices": [{"message": {"content": content, **fields}, "finish_reason": reason}]}


class Refusal(Exception):
    """A 400, in the form that OpenAI, vLLM and llama.cpp all give."""

    def __init__(self, message, param=None):
        self.body = {"error": {"message": message, "type": "invalid_request_error", "param": param}}


def check_strict(schema, *, distinct_first_keys, is_root=True):
    """Refuses a schema that is outside of OpenAI's subset."""

    def require(is_met, what):
        if not is_met:
            raise Refusal(f"Invalid schema for response_format 'answer': {what}", "response_format")

    require(schema.get("type") == "object" or not is_root, "the root must be an object")
    require("type" in schema or "anyOf" in schema, "schema must have a 'type' key")
    require("maxLength" not in schema, "'maxLength' is not permitted")
    require(not isinstance(schema.get("const"), dict), "a constant cannot be an object")
    options, fields = schema.get("anyOf", []), schema.get("properties", {})
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        require(schema.get("required") == list(fields), "every property must be required")
    firsts = [next(iter(one["properties"])) for one in options if "properties" in one]
    if distinct_first_keys:
        require(len(set(firsts)) == len(firsts), "anyOf must not share identical first keys")
    for inner in [*options, *fields.values(), *filter(None, [schema.get("items")])]:
        check_strict(inner, distinct_first_keys=distinct_first_keys, is_root=False)


def openai_reasoning(request, distinct_first_keys=False):
    """It reasons for 3,000 tokens, and keeps to a schema only if that is strict."""
    if "max_tokens" in request:
        words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        raise Refusal(f"Unsupported parameter: {words}", "max_tokens")
    if request.get("temperature", 1) != 1:
        raise Refusal("Unsupported value: only the default (1) is supported.", "temperature")
    form = request["response_format"]["json_schema"]
    if not form.get("strict"):
        return "I will answer in my own way."
    check_strict(form["schema"], distinct_first_keys=distinct_first_keys)
    has_room = request["max_completion_tokens"] > 3000
    return obeying(request) if has_room else completion("", "length")


def thinking(field, context=10**6, thought=3000):
    """vLLM gives the thought as `reasoning`, llama.cpp as `reasoning_content`; None is inline."""

    def answer(request):
        if (limit := request.get("max_tokens", context)) > context:
            raise Refusal(
                f"'max_tokens' or 'max_completion_tokens' is too large: {limit}. "
                f"This model's maximum context length is {context} tokens."
            )
        text, reason = (obeying(request), "stop") if limit > thought else (None, "length")
        if field:
            return completion(text, reason, **{field: "Hm, {or} not?"})
        return completion("<think>Hm, {or} not?" + (f"</think>\n{text}" if text else ""), reason)

    return answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        server.headers.append(dict(self.headers))
        trouble = server.troubles.pop(0) if server.troubles else None
        if trouble == "silence":
            server.closing.wait()
            return
        try:
            said = server.answer(request)
        except Refusal as refusal:
            said, trouble = refusal.body, 400
        if isinstance(said, str):
            said = completion(said[:5], "length") if trouble == "length" else completion(said)
        body = json.dumps(said)
        self.send_response(trouble if isinstance(trouble, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "7")
        self.send_header("Location", f"{server.url}/elsewhere")
        self.end_headers()
        with suppress(OSError):
            while trouble == "trickle" and body and not server.closing.wait(0.05):
                self.wfile.write(body[0].encode())
                body = body[1:]
            self.wfile.write(body.encode()[: 20 if trouble == "torn" else None])

    def log_message(self, *_):
        pass


@contextmanager
def chat_server(answer=obeying, troubles=()):
    """Serves what `answer` returns for a request: a text or a completion, or a raised `Refusal`.

    A trouble is a status, `silence`, `trickle`, `torn` or `length`. Each spoils one request.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.troubles, server.requests = answer, list(troubles), []
        server.headers = []
        server.closing, server.url = threading.Event(), f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
