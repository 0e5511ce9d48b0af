"""The planner with no language model: it looks ahead in the game, and words its real reasons."""

import random
from collections.abc import Iterator, Sequence

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.policy import prompts
from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.verifier import CLEAR_MARGIN, StepVerifier
from tiltyard.monsters.teachers.planner.instinct import Instinct
from tiltyard.monsters.teachers.planner.proposals import Proposal, Turn

TRIALS = 0.05  # of the steps of each variant but the first


class SearchPlanner:
    """It takes its instinct's favourite, unless another move is seen to gain clearly more."""

    def __init__(self, verifier: StepVerifier, weights: Array) -> None:
        self._verifier, self._briefing = verifier, verifier.prompter
        self._instinct = Instinct(verifier.prompter, weights)
        self._moves = verifier.prompter.moves

    def propose(self, fights: FightBatch, turns: Sequence[Turn]) -> list[Proposal]:
        rows = np.array([turn.row for turn in turns])
        places = np.arange(len(turns))
        features, masks = fights.features[rows], fights.masks[rows]
        likings = self._instinct.likings(features, masks)
        favourites = likings.argmax(1)
        guesses = np.array(list(map(self._guess, [fights] * len(turns), turns, likings)))
        gains = self._verifier.compare(fights, rows, guesses)
        is_close = gains >= gains.max(1, keepdims=True) - CLEAR_MARGIN
        is_trial = guesses != favourites
        moves = np.where(is_trial, guesses, np.where(is_close, likings, -np.inf).argmax(1))

        reasons = [("practice", one) for one in self._instinct.grounds(features, masks, likings)]
        for place, reason in self._in_character(features, masks, moves):
            reasons[place] = reason
        for place in np.flatnonzero(moves != favourites).tolist():
            passed_over = "/".join(self._moves.paths[self._moves.first[favourites[place]]])
            reasons[place] = "trial" if is_trial[place] else "search", passed_over

        changes = self._verifier.simulate(fights, rows, moves, np.ones_like(moves))
        replies = map(self._reply, moves.tolist(), reasons, changes)
        return list(map(Proposal, replies, is_trial.tolist(), (~is_close[places, moves]).tolist()))

    def _in_character(
        self, features: Array, masks: Array, moves: Array
    ) -> Iterator[tuple[int, tuple[str, str]]]:
        """What it is to avoid explains a choice only where that would have been the favourite."""
        unbound = self._moves.first[self._instinct.unbound(features, masks)]
        for kind, book in (("lore", self._briefing.lore), ("rule", self._briefing.rules)):
            applying = self._briefing.applying(book, features, masks) & ~book.is_hard
            is_kept = ~book.breaks[:, self._moves.actions(moves, masks)].T
            is_asked = np.array([rule.verb == "prefer" for rule in book.rules], bool)
            has_a_say = is_asked | book.breaks[:, unbound].T
            for place, number in np.argwhere(applying & is_kept & has_a_say).tolist():
                rule = book.rules[number]
                yield place, (kind, f"{rule.verb} {self._briefing.named_by(rule)[0]}")

    def _guess(self, fights: FightBatch, turn: Turn, likings: Array) -> int:
        """A later variant departs from the favourite early, and then now and again."""
        favourite = int(likings.argmax())
        if not turn.variant:
            return favourite
        dice = random.Random(f"{fights.scenarios[turn.row].seed} {turn.variant} {turn.number}")
        if turn.number != turn.variant and dice.random() >= TRIALS:
            return favourite
        others = np.isfinite(likings) & (self._moves.first != self._moves.first[favourite])
        return int(dice.choice(np.flatnonzero(others).tolist() or [favourite]))

    def _reply(self, move: int, reason: tuple[str, str], changes: dict[str, str]) -> str:
        because, detail = reason
        thought = prompts.describe_move(self._moves, move) + prompts.REASONS[because].format(detail)
        return prompts.format_reply(thought, self._moves.write(move, because, changes))
