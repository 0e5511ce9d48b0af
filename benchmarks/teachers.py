"""`make scores` for a model as the planner: SmolLM2's steps in the arena, and SRL on them."""

import json
import sys

from benchmarks import output
from benchmarks.monster import rows_of
from benchmarks.scores import trained

KEYS = (
    *("teachers.planner.model=HuggingFaceTB/SmolLM2-135M-Instruct", "teachers.cache=null"),
    *("generate.scenarios=6", "generate.variants=1", "generate.most_steps=5"),
    *("stages=[generate,curate,sft,srl]", "eval.episodes=2", "eval.every=null"),
    *("stages.sft.stop.updates=30", "stages.srl.stop.updates=20", "collect.steps=64"),
    "policy.head_start=0",
)
RATES = "acceptance_rate", "revision_rate", "given_up_rate", "violation_rate", "lore_adherence"


def main() -> int:
    run = trained("monster", 0, *KEYS, name="smollm2 planner")[0]
    status, rows = json.loads((run / "generate/status.json").read_text()), rows_of(run / "srl")
    figures = {name: status[name] for name in ("steps", "seconds")}
    figures |= {name: status["made"][name] for name in RATES}
    figures |= {
        f"SRL reward, update {one['update']}": one["train/mean_return"]
        for one in (rows[0], rows[-1])
    }
    output.show(
        "SmolLM2 as the planner",
        ("", ""),
        [[name, f"{one:.3f}"] for name, one in figures.items() if one is not None],
    )
    return int(not any(row["train/tokens"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
