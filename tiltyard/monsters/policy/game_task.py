"""A game as a text task, and the curated data set of a planner's steps that it trains on.

A problem is one of the planner's steps, or a whole fight.
"""

import copy
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics
from tiltyard.monsters.game.spec import Scenario
from tiltyard.monsters.policy.moves import NO_MOVE, MalformedStep
from tiltyard.monsters.policy.prompts import GamePrompter, describe_move
from tiltyard.monsters.policy.verifier import (
    FightBatch,
    StepCheck,
    StepVerifier,
    check_replies,
    episode_reward,
)
from tiltyard.runs.files import read_versioned
from tiltyard.runs.store import local_copy
from tiltyard.tasks import step_rewards
from tiltyard.tasks.interface import (
    DatasetType,
    Episode,
    Example,
    Messages,
    Problem,
    PromptCompletion,
    Score,
)
from tiltyard.tasks.solutions import CLOSE, OPEN, split_thought, strip_thoughts

STEP_PARTS = ("similarity", "exact_match", "same_move", "well_formed", "rules", "state")
FIGHT_PARTS = ("success_rate", "violation_rate", "worse_rate", "lore_adherence", "compliance")
FORMAT = 1
CARD = "card.json"


@dataclass
class _Progress:
    row: int
    violations: int = 0
    worse: int = 0
    ending: Metrics = field(default_factory=dict)


class GameTask:
    """A game as a text task, of which each role opens its own copy.

    With `plain_thoughts`, a demonstration replaces a teacher model's reasoning with a plain
    statement of its move.
    """

    stepwise = has_reward = True
    verifier: StepVerifier
    _fights: FightBatch

    def __init__(
        self, prompter: GamePrompter, system: str | None, plain_thoughts: bool = False
    ) -> None:
        self.prompter, self._plain_thoughts = prompter, plain_thoughts
        self._opening = [{"role": "system", "content": system}] if system else []

    def open(self, cancelled: Callable[[], bool] = lambda: False) -> "GameTask":
        """Return a copy of the task with a verifier of its own."""
        opened = copy.copy(self)
        opened.verifier = StepVerifier(self.prompter)
        return opened

    def close(self) -> None:
        """Close the games that the verifier has opened."""
        self.verifier.close()

    def set_context(self, update: int, steps: int, device: str) -> None:
        """Do nothing, since a game's rewards depend on none of them."""

    def fights(self, seeds: Iterable[int]) -> list[Example]:
        """Return an example for the whole fight that each seed begins."""
        scenarios = map(self.prompter.spec.scenario, seeds)
        return [Example(scenario.name, columns={"scenario": scenario}) for scenario in scenarios]

    def problems(self, examples: Iterable[Example], need: DatasetType) -> list[Problem]:
        """Return a problem for each example: its one step, or else the whole fight."""
        return [Problem(example, 0 if example.steps else None) for example in examples]

    def metric_names(self, need: DatasetType) -> list[str]:
        """Return the names of the metrics that a step's or a fight's score has."""
        intents = (f"intent/{name}" for name in self.prompter.spec.outline.tree.intents)
        return [*STEP_PARTS] if need == "steps" else [*FIGHT_PARTS, "time_to_kill", *intents]

    def prompt(self, problem: Problem) -> Messages:
        """Return the messages for a planner's step, or for the first step of a fight."""
        if scenario := problem.example.columns.get("scenario"):
            fight = self.verifier.begin([scenario])
            return self._messages(self.prompter.prompts(fight.features, fight.masks)[0])
        return self._messages(str(problem.example.prompt))

    def _messages(self, text: str) -> Messages:
        return [*self._opening, {"role": "user", "content": self.prompter.shown(text)}]

    def demonstration(self, problem: Problem) -> list[PromptCompletion]:
        """Return the prompt of a planner's step, with the planner's reply to it."""
        (step,), moves = problem.example.steps, self.prompter.moves
        thought = step.thought
        if self._plain_thoughts and '"because": "model"' in step.text:
            move, _ = moves.read(step_rewards.find_action(step.text) or {})
            thought = describe_move(moves, move)
        return [(self.prompt(problem), self.prompter.written(f"{OPEN}{thought}{CLOSE}{step.text}"))]

    def next_prompts(self, episodes: Sequence[Episode]) -> list[Messages | None]:
        """Play each model's step, unmasked, and return its next prompt, or None at the end."""
        if "scenario" not in episodes[0].problem.example.columns:
            return [None] * len(episodes)
        if episodes[0].progress is None:
            scenarios = [episode.problem.example.columns["scenario"] for episode in episodes]
            self._fights = self.verifier.begin(scenarios)
            for row, episode in enumerate(episodes):
                episode.progress = _Progress(row)
        fights = self._fights
        rows = np.array([episode.progress.row for episode in episodes])
        self._play(episodes, rows)
        for episode in episodes:
            episode.progress.ending = fights.endings.get(episode.progress.row, {})
        texts = self.prompter.prompts(fights.features[rows], fights.masks[rows])
        pairs = zip(rows.tolist(), texts, strict=True)
        return [None if row in fights.endings else self._messages(text) for row, text in pairs]

    def _play(self, episodes: Sequence[Episode], rows: Array) -> None:
        """Count an unplayable step as a violation, and play the first allowed move instead."""
        fights = self._fights
        replies = [episode.replies[-1].text for episode in episodes]
        features, masks = fights.features[rows], fights.masks[rows]
        checks = check_replies(self.prompter, replies, features, masks)
        worse = self.verifier.are_worse(fights, rows, checks)
        for episode, check, is_worse in zip(episodes, checks, worse.tolist(), strict=True):
            episode.progress.violations += check.is_violation
            episode.progress.worse += is_worse
        moves = np.array([check.playable_move for check in checks])
        stand_ins = moves == NO_MOVE
        moves = np.where(stand_ins, self.prompter.allowed(features, masks).argmax(1), moves)
        fights.play(rows, moves, np.array([check.holds for check in checks]), stand_ins)

    def score_outcomes(self, episodes: Sequence[Episode]) -> list[Score]:
        """Score whole fights by winning, less the violations and the clearly worse steps."""
        return list(map(self._outcome, episodes))

    def _outcome(self, episode: Episode) -> Score:
        progress = episode.progress or _Progress(0)
        steps = max(len(episode.replies), 1)
        won = bool(progress.ending.get("success"))
        parts = {name: progress.ending.get(name) for name in self.metric_names("outcome")} | {
            "success_rate": won,
            "violation_rate": progress.violations / steps,
            "worse_rate": progress.worse / steps,
        }
        return Score(episode_reward(won, progress.violations, progress.worse), parts)

    def restore(self, examples: Sequence[Example]) -> tuple[FightBatch, Array]:
        """Replay the examples' fights up to their steps, and say which give the same prompt."""
        columns = [example.columns for example in examples]
        fights = self.verifier.begin([step["fight"].scenario for step in columns])
        earlier = [json.loads(step["fight"].actions)[: step["step"]] for step in columns]
        for number in range(max(map(len, earlier))):
            rows = [row for row in fights.running.tolist() if number < len(earlier[row])]
            if rows:
                taken = np.array([self._move(earlier[row][number]) for row in rows])
                fights.play(np.array(rows), *taken.T)
        texts = self.prompter.prompts(fights.features, fights.masks)
        is_same = [text == example.prompt for text, example in zip(texts, examples, strict=True)]
        return fights, np.array(is_same)

    def _move(self, action: step_rewards.Action) -> tuple[int, int]:
        try:
            return self.prompter.moves.read(action)
        except MalformedStep:
            return NO_MOVE, 1

    def score_steps(self, episodes: Sequence[Episode]) -> list[Score]:
        """Score single steps. A step that cannot be restored has no `rules` or `state` term."""
        examples = {id(episode.problem.example): episode.problem.example for episode in episodes}
        fights, is_restored = self.restore(list(examples.values()))
        row_of = {key: row for row, key in enumerate(examples)}
        rows = np.array([row_of[id(episode.problem.example)] for episode in episodes])
        indices = np.flatnonzero(is_restored[rows]).tolist()
        replies = [episodes[index].replies[0].text for index in indices]
        checked = self.verifier.check(fights, rows[indices], replies) if indices else []
        checks = dict(zip(indices, checked, strict=True))
        return [self._step(episode, checks.get(index)) for index, episode in enumerate(episodes)]

    def _step(self, episode: Episode, check: StepCheck | None) -> Score:
        """Score one reply against the planner's step. A reply with no action scores 0."""
        reply, prompter = episode.replies[0], self.prompter
        step = strip_thoughts(meant := prompter.meant(reply.text))
        # The model is compared with as much of the planner's step as it is taught to write.
        taught = prompter.meant(prompter.written(episode.problem.example.steps[0].text))
        wanted = step_rewards.find_action(taught) or {}
        if (action := step_rewards.find_action(step)) is None:
            unasked = {} if prompter.predicts else {"state": None}
            return Score(0.0, {**dict.fromkeys(STEP_PARTS, 0), **unasked})
        move = self._move(action)
        has_thought = bool(step_rewards.step_start(meant))
        is_whole = has_thought and not reply.cut_off and step_rewards.is_one_action(step)
        terms: Metrics = {
            "similarity": step_rewards.action_similarity(action, wanted),
            "well_formed": float(is_whole and move[0] != NO_MOVE),
            "rules": float(check.fault in (None, "state")) if check else None,
            "state": check.came_true if check and prompter.predicts else None,
        }
        alike = {"exact_match": action == wanted, "same_move": move == self._move(wanted)}
        start = step_rewards.step_start(reply.text)
        return Score(step_rewards.composite(terms), terms | alike, start or 0)


@dataclass(frozen=True)
class _PlannedFight:
    scenario: Scenario
    actions: str  # They stay as JSON until the fight is replayed.


def read_card(folder: str) -> dict[str, Any]:
    """Read a curated data set's card, or raise `BadInput` if the folder is no such data set."""
    missing = BadInput(
        f"task.data={folder} is no curated data set. In a game, give the folder that "
        "`tiltyard data curate` or the stage curate has written."
    )
    return read_versioned(local_copy(folder, CARD), FORMAT, missing)


class PlannerDataset:
    """A curated data set: its card, its steps, its preference pairs and their fights."""

    def __init__(self, folder: str) -> None:
        self._folder, self.card = folder, read_card(folder)
        self._fights = {row["fight"]: row for row in self._rows("fights")}

    def _rows(self, name: str) -> list[dict[str, Any]]:
        path = local_copy(self._folder, f"{name}.parquet")
        try:
            table = pq.read_table(path)
        except (OSError, pa.ArrowException):
            raise BadInput(f"{path} is damaged or missing. Curate the data again.") from None
        if (table.schema.metadata or {}).get(b"tiltyard.version") != self.card["version"].encode():
            raise BadInput(f"{path} is not of the version in {CARD}. Curate the data again.")
        return list(table.to_pylist())

    def steps(self, part: str) -> list[Example]:
        """Return the steps of `train` or `held_out`, with their `fight` and `step` as columns."""
        fights = {
            key: _PlannedFight(
                Scenario(row["scenario"], row["seed"], json.loads(row["settings"])), row["actions"]
            )
            for key, row in self._fights.items()
        }
        return [
            Example(
                row["prompt"],
                steps=(split_thought(row["completion"]),),
                columns={
                    "fight": fights[row["fight"]],
                    "step": row["step"],
                    "species": row["species"],
                },
                place=f"{part}.parquet, row {number}",
            )
            for number, row in enumerate(self._rows(part), 1)
        ]

    def pairs(self, written: Callable[[str], str]) -> list[Example]:
        """Return the chosen and rejected replies for DPO, as the model is to write them."""
        return [
            Example(row["prompt"], chosen=written(row["chosen"]), rejected=written(row["rejected"]))
            for row in self._rows("pairs")
        ]

    def training_seeds(self) -> list[int]:
        """Return the seeds of the fights that are not held out."""
        return sorted({row["seed"] for row in self._fights.values() if not row["held_out"]})
