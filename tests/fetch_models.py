"""For `make setup`: the models that tests use. Without one, its tests skip."""

import sys

from huggingface_hub import snapshot_download

EMBEDDER, PLANNER = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
READER = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"

if __name__ == "__main__":
    for name in (EMBEDDER, PLANNER, READER):
        try:
            snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        except Exception as error:  # the hub's client has no one class for its failures
            print(f"{name} could not be fetched: {error}", file=sys.stderr)
