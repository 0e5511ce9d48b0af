"""One seed becomes independent streams, so that no role's draws depend on another's."""

import random
import zlib

import numpy as np

# Evaluation's lie above these. Simulators often want a seed that fits a signed 32-bit integer.
TRAINING_SEEDS = 2**30
_ROOM = 2**24  # for the environments, or episodes, that count up from a first seed


def generator(seed: int, stream: str, *place: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), *place])


def first_training_seed(seed: int, update: int) -> int:
    """Environment i takes this plus i. A resume, at a later `update`, plays new episodes."""
    return int(generator(seed, "environments", update).integers(TRAINING_SEEDS - _ROOM))


def first_evaluation_seed(seed: int) -> int:
    """From the upper half, where no training seed lies."""
    return TRAINING_SEEDS + int(generator(seed, "evaluation").integers(TRAINING_SEEDS - _ROOM))


def seed_globals(seed: int) -> None:
    """For environments and models that draw from `random` or `np.random`."""
    random.seed(seed)
    np.random.seed(seed)
