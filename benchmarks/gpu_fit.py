"""Whether `gsm8k-7b` fits a GPU of a given size: its architecture with random weights, under a cap.

python -m benchmarks.gpu_fit 24
"""

import argparse
import json
import shutil

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config

import tiltyard
from benchmarks.contenders import RESULTS
from benchmarks.workloads import GSM8K
from tiltyard.policies.lm.source import QWEN_7B

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"  # any will do, with random weights
CONTEXT_BYTES = 2**29  # that CUDA takes beside what torch counts


def main(gibibytes: float) -> None:
    model, run = RESULTS / "gpu-fit" / "model", RESULTS / "gpu-fit" / "run"
    if not model.exists():
        with torch.device("cuda"):
            made = AutoModelForCausalLM.from_config(Qwen2Config(**QWEN_7B), dtype=torch.bfloat16)
        made.save_pretrained(model)
        AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(model)
        del made
        torch.cuda.empty_cache()
    free, total = int(gibibytes * 2**30) - CONTEXT_BYTES, torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(min(1.0, free / total))
    torch.cuda.reset_peak_memory_stats()
    keys = {
        "policy": {"model": model, "ignore_end": True, "min_reward_std": 0},  # the worst case
        "task": {"data": GSM8K, "reward": "tiltyard.recipes.text_workload:checksum"},
        "stop.updates": 2,
        "eval.episodes": 8,
    }
    shutil.rmtree(run, ignore_errors=True)
    tiltyard.train("gsm8k-7b", keys, out=run, local=True)
    for stage in ("srl", "rlvr"):
        row = json.loads((run / stage / "metrics.jsonl").read_text().splitlines()[-1])
        print(f"{stage}: sampling {row['time/collect']:.1f} s, update {row['time/learn']:.1f} s")
    print(f"Peak: {torch.cuda.max_memory_reserved() / 2**30:.1f} of {gibibytes:g} GiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gibibytes", type=float)
    main(parser.parse_args().gibibytes)
