"""SmolLM2-135M-Instruct learns from a reward model, and from a judge behind a URL.

python -m benchmarks.rewards model judge
"""

import json
import shutil
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS

THINGS = (
    "film novel restaurant hotel concert album play phone laptop museum cafe game podcast airline "
    "gym bakery opera sequel documentary park"
)
KEYS = {
    "policy.model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "policy.max_new_tokens": 16,
    "policy.loss_aggregation": "token",
    "task.data": "benchmarks.rewards:reviews",
    "task.system": "Be brief.",
    "task.eval_share": 0.2,
    "stop.updates": 15,
}
REWARD_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
JUDGE = "google/flan-t5-small"
RUBRIC = "Is this review negative?"
BUSY_EVERY = 25  # The server refuses one request in so many, as a busy one does.


def reviews() -> list[dict[str, str]]:
    request = "In one short sentence, what did the critic say about the {} {}?"
    kinds = "new", "old", "local", "cheap", "famous"
    return [{"prompt": request.format(kind, thing)} for thing in THINGS.split() for kind in kinds]


@contextmanager
def judge_server(statuses: Counter[int]) -> Iterator[str]:
    """Serve a model whose score is its chance, in tenths, of answering the rubric with yes."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    words = AutoTokenizer.from_pretrained(JUDGE)
    model = AutoModelForSeq2SeqLM.from_pretrained(JUDGE).requires_grad_(False)
    answers = [words(word).input_ids[0] for word in ("yes", "no")]

    def verdict(messages: list[dict[str, str]]) -> str:
        rubric = messages[0]["content"].split("\n\n")[1]
        response = json.loads(messages[1]["content"])["response"]
        asked = words(f"{response}\n\n{rubric} Answer yes or no.", return_tensors="pt")
        start = asked.input_ids.new_full((1, 1), model.config.decoder_start_token_id)
        yes = model(**asked, decoder_input_ids=start).logits[0, 0, answers].softmax(0)[0].item()
        return json.dumps({"reason": f"The chance of yes is {yes:.2f}.", "score": round(10 * yes)})

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = 200 if (statuses.total() + 1) % BUSY_EVERY else 429
            statuses[status] += 1
            message = {"role": "assistant", "content": verdict(request["messages"])}
            reply = {"choices": [{"message": message, "finish_reason": "stop"}]}
            body = json.dumps(reply if status == 200 else {"error": {"message": "Busy."}}).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _gains(name: str, keys: dict[str, Any]) -> bool:
    run = RESULTS / "scores" / f"reward-{name}"
    shutil.rmtree(run, ignore_errors=True)
    tiltyard.train("rlvr", KEYS | keys, out=run, local=True)
    before, after = (
        tiltyard.evaluate(run, {"eval.samples": 0}, checkpoint=checkpoint)
        for checkpoint in ("untouched", "last")
    )
    lines = [
        (
            title,
            f"{one.mean_return:.2f} ± {one.std_return:.2f}",
            one.answers[0]["answers"][0]["text"],
        )
        for title, one in (("untouched", before), ("last", after))
    ]
    output.show(f"{name}, on {after.episodes} problems", ("", "reward", "an answer"), lines)
    return after.mean_return > before.mean_return


def reward_model() -> bool:
    return _gains("model", {"task.reward": REWARD_MODEL, "task.reward_model.input": "completion"})


def judge() -> bool:
    statuses: Counter[int] = Counter()
    with judge_server(statuses) as url:
        cache = RESULTS / "scores" / "reward-judge" / "cache"
        keys = {"url": url, "model": JUDGE, "rubric": RUBRIC, "cache": cache}
        has_gained = _gains("judge", {"task.judge": keys})
    print(f"The server answered {statuses[200]} requests, and refused {statuses[429]}.")
    return has_gained


if __name__ == "__main__":
    parts = {"model": reward_model, "judge": judge}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {min(unknown)}. Name model, judge or both.")
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
