"""One seed becomes independent streams, so that no role's draws depend on another's."""

import random
import zlib

import numpy as np

# Evaluation's seeds lie above these. Simulators often want one that fits a signed 32-bit integer.
TRAINING_SEEDS = 2**30
_ROOM = 2**24  # for the environments, or episodes, that count up from a first seed


def generator(seed: int, stream: str, *indices: int) -> np.random.Generator:
    """Return the generator of a named stream. Each index, such as an update, has its own."""
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), *indices])


def first_training_seed(seed: int, update: int) -> int:
    """Return the seed of environment 0. A resume, at a later `update`, plays new episodes."""
    return int(generator(seed, "environments", update).integers(TRAINING_SEEDS - _ROOM))


def first_evaluation_seed(seed: int) -> int:
    """Return the seed of the first evaluation episode, from a range that training never uses."""
    return TRAINING_SEEDS + int(generator(seed, "evaluation").integers(TRAINING_SEEDS - _ROOM))


def seed_globals(seed: int) -> None:
    """Seed `random` and `np.random`, for environments and models that draw from them."""
    random.seed(seed)
    np.random.seed(seed)
