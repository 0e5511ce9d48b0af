"""`make scores` for a sampling server: the recipe `lookup`, through a stand-in for vLLM.

The stand-in rounds to bfloat16 and the learner works in float32, so there is a real gap.
"""

import json
import shutil
import sys
from statistics import fmean

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.vllm_stand_in import StandIn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
UPDATES, GAIN = 25, 0.2
HELD_OUT = {"eval.episodes": 100, "eval.samples": 0}


def main() -> bool:
    run = RESULTS / "scores" / "lookup-served"
    shutil.rmtree(run, ignore_errors=True)
    with StandIn(MODEL, bfloat16=True, gather_seconds=0.1) as server:
        keys = {"collect.sampler.url": server.url, "stop.updates": UPDATES}
        tiltyard.train("lookup", keys, out=run, local=True)
    before, after = (
        tiltyard.evaluate(run, HELD_OUT, checkpoint=checkpoint).metrics()["success_rate"]
        for checkpoint in ("untouched", "last")
    )
    rows = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    lines = []
    for first in range(0, UPDATES, 5):
        part = rows[first : first + 5]
        names = "success_rate", "log_prob_gap", "truncated_share"
        columns = ([row[f"train/{name}"] for row in part] for name in names)
        means = (fmean(value for value in column if value is not None) for column in columns)
        lines.append((f"{first + 1} to {first + 5}", *(f"{mean:.4f}" for mean in means)))
    title = f"Held out: {before:.2f} to {after:.2f}. Adapters left: {len(server.adapters)}"
    output.show(title, ("updates", "solved", "gap", "truncated"), lines)
    return after - before >= GAIN and not server.adapters


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
