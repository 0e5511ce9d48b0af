"""How well a passage answers a query: by its nearest sentence, and by the words that it shares."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tiltyard.core.payloads import Array
from tiltyard.monsters.lore import embedding
from tiltyard.monsters.lore.passages import Passage
from tiltyard.monsters.lore.words import sentences, stem_set

CANDIDATES = 50  # from each way of searching, at the least
_WORDS_WEIGHT = 1.5  # over 1, so that a passage with every word beats one that is only alike
_RANK_OFFSET = 60


def passage_vectors(embedder: str, passages: Sequence[Passage]) -> Iterator[tuple[Array, Array]]:
    """Yield each passage's own vector, and a row for each of its sentences.

    One sentence is lost in the vector of a long passage. A sentence's row is the mean of its
    vector alone and its vector under the title, which says whom "it" means.
    """
    bare = [sentences(one.text) for one in passages]
    titled = [
        [replace(one, text=sentence).searched for sentence in own]
        for one, own in zip(passages, bare, strict=True)
    ]
    texts = [one.searched for one in passages] + [text for own in bare + titled for text in own]
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = embedding.embed(embedder, list(rows))
    for passage, *forms in zip(passages, bare, titled, strict=True):
        alone, under_title = (vectors[[rows[text] for text in form]] for form in forms)
        yield vectors[rows[passage.searched]], (alone + under_title) / 2


def rank_scores(ranking: Sequence[int]) -> dict[int, float]:
    """Turn an order into scores that are small enough to settle only near ties."""
    return {number: 1 / (_RANK_OFFSET + rank) for rank, number in enumerate(ranking, 1)}


def meaning_scores(similarities: Mapping[int, float]) -> dict[int, float]:
    """Scale similarities so that the best is 1 and the fiftieth is 0, whatever a model's range."""
    nearest = list(similarities.values())[:CANDIDATES]
    best, spread = nearest[0], (nearest[0] - nearest[-1]) or 1.0
    return {number: 1 - (best - one) / spread for number, one in similarities.items()}


def rarity(holders: int, passages: int) -> float:
    """Return a word's inverse document frequency, as BM25 has it."""
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


def word_score(passage: Passage, rarities: Mapping[str, float]) -> float:
    """Score a passage by its share of the query's words, each weighed by its rarity.

    The share is squared, because a paraphrase has a word or two in common with many a passage by
    chance.
    """
    held = stem_set(passage.searched)
    shared = sum(weight for stem, weight in rarities.items() if stem in held)
    return _WORDS_WEIGHT * (shared / sum(rarities.values())) ** 2 if shared else 0.0
