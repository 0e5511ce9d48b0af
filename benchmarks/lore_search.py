"""`make scores` for `lore search`: how often it finds the passage that a question paraphrases."""

import os
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from benchmarks import output
from benchmarks.workloads import ROOT
from tiltyard.monsters.lore.english import stem_set, stems, words
from tiltyard.monsters.lore.loaders import load_lore
from tiltyard.monsters.lore.passages import Passage
from tiltyard.monsters.lore.store import IN_MEMORY, LoreStore, open_store

MONSTERS = Path(os.environ.get("MONSTERS") or ROOT / "../shared/data/monsters").resolve()
QUESTIONS = ROOT / "benchmarks/lore/questions.yaml"
DEPTHS = (1, 5, 10)
LEAST_RECALL_AT_5 = {"development": 0.55, "held_out": 0.55, "rare words": 0.99, "titles": 0.99}
HEADERS = ("", "queries", *(f"recall at {depth}" for depth in DEPTHS), "ms a query", "holds")

Queries = Mapping[str, Sequence[str]]  # each with the titles of the passages that answer it


def literal_queries(passages: Sequence[Passage]) -> dict[str, Queries]:
    """Make queries from the passages' own words, which a gain on paraphrases must not cost."""
    holders = Counter(stem for one in passages for stem in stem_set(one.search_text))
    rare = {
        word: [one.title]
        for one in passages
        for word in words(one.text)
        if word.isalpha() and len(word) > 4 and holders[stems(word)[0]] == 1
    }
    entries = (one for one in passages if len(one.headings) == 3)
    titles = {f"{one.headings[0]} {one.headings[-1]}": [one.title] for one in entries}
    return {"rare words": rare, "titles": titles}


def _score(store: LoreStore, name: str, queries: Queries) -> tuple[str, ...]:
    hits, began = Counter[int](), time.process_time()
    for query, titles in queries.items():
        found = [one.title in titles for one, _ in store.search(query, max(DEPTHS))]
        hits.update(depth for depth in DEPTHS if any(found[:depth]))
    milliseconds = 1000 * (time.process_time() - began) / len(queries)
    recalls = (f"{hits[depth] / len(queries):.0%}" for depth in DEPTHS)
    holds = hits[5] / len(queries) >= LEAST_RECALL_AT_5[name]
    return name, str(len(queries)), *recalls, f"{milliseconds:.0f}", "yes" if holds else "NO"


def main() -> int:
    if not (MONSTERS / "Creature.json").exists():
        output.progress("Lore search is skipped. Name a folder of Open5e's files: MONSTERS=DIR.")
        return 0
    files = load_lore(MONSTERS)
    passages = [one for own in files.values() for one in own]
    sets = yaml.safe_load(QUESTIONS.read_text()) | literal_queries(passages)
    with open_store(IN_MEMORY, create=True) as store:
        store.add(files)
        lines = [_score(store, name, queries) for name, queries in sets.items()]
    output.show(f"lore search, over {len(passages)} passages", HEADERS, lines)
    return 0 if all(line[-1] == "yes" for line in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
