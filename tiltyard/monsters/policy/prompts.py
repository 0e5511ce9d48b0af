"""The text of a step: a state as a prompt, the moves that it allows, and the form of a reply."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import combinations, product

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.policy.moves import CHANGES, MOST_HOLDS, Moves
from tiltyard.monsters.rules.file import SOFT_VERBS, VERBS, Rule
from tiltyard.monsters.rules.rulebook import Rulebook, lore_rulebook, rules_with_a_choice

_LEVELS, _MOST_LEVELS = 20, 200  # the values of a rounded fact: by default, and at most
_LISTED_WHOLE = 6  # `lines` lists every subset of a tactic's executions up to this many.
_RULE_FIRST = 1000.0  # A designer's soft rule outweighs all lore.
QUESTION = "Your step?\n"
_TASK = (
    "You are the {species} in the game {game}. You are told the state of a fight, and each "
    "type/tactic that is possible, with the executions that are ready. Choose a tactic, the "
    "execution to use whenever it is ready, and another to use otherwise. Say what you expect "
    "of each stake: down, same or up. Reply in exactly this form:\n"
    "<think>why</think><action>{example}</action>"
)
READY = "what is ready"  # This stands in the place of a fact.
REASONS = {
    "practice": "It has won most from here, above all for {}.",
    "search": "Looking ahead, {} gains clearly less.",
    "rule": "A rule says to {}.",
    "lore": "The lore says to {}.",
    "trial": "A trial, to see what comes of it.",
    "model": "",  # A language model gives its own reason.
}
_FIELD = re.compile(r'(?= "(?:target|params|otherwise|timing|metadata|expected)": )')


class GamePrompter:
    """Writes a game's states as prompts, and says which moves the rules and the lore allow."""

    instruction = _TASK
    predicts = True  # A reply says how it expects the stakes to change.

    def __init__(self, spec: GameSpec) -> None:
        self.spec, outline = spec, spec.outline
        self.moves = Moves(spec.side, outline)
        self.rules = Rulebook(spec.match_config.rules, outline)
        self.lore = lore_rulebook(spec.match_config.lore, outline)
        self.facts = spec.side.facts
        self._columns = [outline.features.index(name) for name in self.facts]
        ranges = [spec.side.feature_ranges[name] for name in self.facts]
        self._steps = np.array(list(map(_rounding_step, ranges, self.facts.values())))
        ends = np.array([(min(low, 0), max(high, 0)) for low, high in ranges])
        self._ends = np.rint(ends.T / self._steps)
        self._options = cache(self._options_line)
        self._stated = [
            [f"{name}: {level * step:.6g}\n" for level in range(int(low), int(high) + 1)]
            for name, step, low, high in zip(self.facts, self._steps, *self._ends, strict=True)
        ]

    def __reduce__(self) -> tuple[type, tuple[GameSpec]]:
        return type(self), (self.spec,)

    @property
    def system(self) -> str:
        """The system prompt: the task, the form of a reply, and every rule and behaviour."""
        example = self.moves.write(0, "model", dict.fromkeys(self.moves.stakes, "same"))
        names = {"species": self.spec.species, "game": self.spec.declaration.name}
        rules = [
            f"{kind}: {' '.join(self.describe_rule(rule).splitlines())}"
            for kind, book in (("Rule", self.rules), ("Lore", self.lore))
            for rule in book.rules
        ]
        return "\n".join([self.instruction.format(example=example, **names), *rules])

    def describe_rule(self, rule: Rule) -> str:
        """Return a rule or a behaviour as the system prompt states it."""
        return f"{rule.verb} {' or '.join(rule.actions)} when {rule.when}. {rule.reason}"

    def is_own_system(self, text: str) -> bool:
        """Say whether `system` has written this, perhaps for another species, rules or lore."""
        opening = ".*".join(map(re.escape, re.split(r"\{\w+\}", self.instruction)))
        return bool(re.fullmatch(rf"{opening}(\n(Rule|Lore): .*)*", text))

    def shown(self, prompt: str) -> str:
        """Return one of `prompts` as the model reads it."""
        return prompt

    def written(self, reply: str) -> str:
        """Return a whole reply as the model is to write it."""
        return reply

    def meant(self, reply: str) -> str:
        """Return what the model has written as a whole reply."""
        return reply

    def _levels(self, features: Array) -> Array:
        """Return [rows, facts]: each fact as a whole number of its rounding steps."""
        return np.asarray(np.rint(np.nan_to_num(features[:, self._columns]) / self._steps))

    def scaled_facts(self, features: Array) -> Array:
        """Return the rounded facts, scaled to lie from -1 to 1."""
        return np.asarray(self._levels(features) / np.maximum(np.abs(self._ends).max(0), 1))

    def prompts(self, features: Array, masks: Array) -> list[str]:
        """Return each state's prompt: its facts, its possible tactics and the rules that apply."""
        levels = (self._levels(features).clip(*self._ends) - self._ends[0]).astype(int).tolist()
        options = [
            map(self._options, [branch] * len(masks), map(bytes, masks[:, actions]))
            for branch, actions in self.moves.branches.items()
        ]
        parts = zip(levels, self._advice(features, masks), *options, strict=True)
        return [
            "".join([*map(list.__getitem__, self._stated, row), *possible, *advice, QUESTION])
            for row, advice, *possible in parts
        ]

    def _options_line(self, branch: tuple[str, ...], is_ready: bytes) -> str:
        actions = zip(self.moves.branches[branch], is_ready, strict=True)
        ready = [self.moves.paths[action][-1] for action, flag in actions if flag]
        return f"{'/'.join(branch)}: {', '.join(ready)}\n" if ready else ""

    def _advice(self, features: Array, masks: Array) -> list[list[str]]:
        advice: list[dict[str, None]] = [{} for _ in features]
        for kind, book in (("Rule", self.rules), ("Lore", self.lore)):
            for row, number in np.argwhere(self.applying(book, features, masks)).tolist():
                rule = book.rules[number]
                lines = (f"{kind}: {rule.verb} {name}\n" for name in self.named_by(rule))
                advice[row] |= dict.fromkeys(lines)
        return list(map(list, advice))

    def named_by(self, rule: Rule) -> list[str]:
        """Return a rule's actions in the game's own letter case."""
        named = [name.lower() for name in rule.actions]
        return [name for name in self.spec.outline.tree.names if name.lower() in named]

    def applying(self, book: Rulebook, features: Array, masks: Array) -> Array:
        """Return [rows, rules] bool: those that fire. `prefer` counts only if it is a choice."""
        return _applying(book, book.firing(features), masks)

    def permitted(self, features: Array, masks: Array) -> Array:
        """Return [rows, actions] bool: those that no hard rule forbids, even if not legal yet."""
        return np.asarray(self.rules.permitted(self.rules.firing(features)) | masks)

    def allowed(self, features: Array, masks: Array) -> Array:
        """Return [rows, moves] bool: the possible moves whose first execution is not forbidden."""
        permitted = self.permitted(features, masks)[:, self.moves.first]
        return np.asarray(self.moves.possible(masks) & permitted)

    def in_character(self, features: Array, masks: Array) -> Array:
        """Return [rows, moves] bool: the allowed moves that best keep soft rules, and then lore."""
        now, later = np.zeros((2, *masks.shape), np.float32)
        fires = self.rules.firing(features)
        books = (_RULE_FIRST, self.rules, fires), (1, self.lore, self.lore.firing(features))
        for scale, book, firing in books:
            weights = [scale * rule.weight * (not rule.is_hard) for rule in book.rules]
            costs = _applying(book, firing, masks) * np.array(weights, np.float32)
            is_avoid = np.array([rule.verb == "avoid" for rule in book.rules], bool)
            breaks = book.breaks.astype(np.float32)
            now += costs @ breaks
            later += (costs * is_avoid) @ breaks
        later[~(self.rules.permitted(fires) | masks)] = np.inf
        return self.moves.cheapest(masks, now, later)

    def rule_reasons(
        self, features: Array, masks: Array, moves: Array, unconstrained: Array
    ) -> Iterator[tuple[int, tuple[str, str]]]:
        """Yield the rows whose moves a rule explains, each with its reason.

        An `avoid` counts only if it has barred the `unconstrained` move, which was favoured.
        """
        taken, barred = self.moves.actions(moves, masks), self.moves.first[unconstrained]
        for kind, book in (("lore", self.lore), ("rule", self.rules)):
            applying = self.applying(book, features, masks) & ~book.is_hard
            is_kept = ~book.breaks[:, taken].T
            is_prefer = np.array([rule.verb == "prefer" for rule in book.rules], bool)
            is_decisive = is_prefer | book.breaks[:, barred].T
            for index, number in np.argwhere(applying & is_kept & is_decisive).tolist():
                rule = book.rules[number]
                yield index, (kind, f"{rule.verb} {self.named_by(rule)[0]}")

    def lines(self) -> Iterator[str]:
        """Yield every line that a prompt can have, for a tokenizer's vocabulary."""
        yield from (line for lines in self._stated for line in lines)
        for branch, actions in self.moves.branches.items():
            indices = range(len(actions))
            for count in indices if len(actions) <= _LISTED_WHOLE else [len(actions) - 1]:
                for ready in combinations(indices, count + 1):
                    yield self._options(branch, bytes(index in ready for index in indices))
        for kind, verbs in (("Rule", VERBS), ("Lore", SOFT_VERBS)):
            for verb, name in product(verbs, self.spec.outline.tree.names):
                yield f"{kind}: {verb} {name}\n"
        yield QUESTION


def format_reply(thought: str, action: str) -> str:
    """Return a whole reply: the reasoning, and then the action."""
    return f"<think>{thought}</think><action>{action}</action>"


def write_reply(
    moves: Moves, move: int, reason: tuple[str, str], changes: Mapping[str, str]
) -> str:
    """Return the reply that makes a move. `reason` is a key of `REASONS`, and what fills it in."""
    because, detail = reason
    thought = describe_move(moves, move) + REASONS[because].format(detail)
    return format_reply(thought, moves.write(move, because, changes))


def describe_move(moves: Moves, move: int) -> str:
    """Return the sentence with which the search planner's reasoning states its move."""
    *branch, first = moves.paths[moves.first[move]]
    return f"{'/'.join(branch or [first])}: {first}, else {moves.paths[moves.second[move]][-1]}. "


def tokenizer_phrases(prompter: GamePrompter) -> list[str]:
    """Return every phrase of the prompts and of the search planner's replies, for a vocabulary."""
    phrases = *prompter.lines(), *_thought_phrases(prompter), *_action_phrases(prompter.moves)
    return list(dict.fromkeys(phrases))


def _applying(book: Rulebook, fires: Array, masks: Array) -> Array:
    is_preference = np.array([rule.verb == "prefer" for rule in book.rules], bool)
    return np.where(is_preference, rules_with_a_choice(book, fires, masks), fires)


def _rounding_step(ends: tuple[float, float], declared: float | None) -> float:
    """Return the game's own step, or else 1, 2 or 5 times a power of ten."""
    span = max(ends[1], 0) - min(ends[0], 0)
    if declared and span / declared <= _MOST_LEVELS:
        return declared
    power = 10.0 ** math.floor(math.log10(span / _LEVELS))
    return next(power * n for n in (1, 2, 5, 10) if power * n * _LEVELS >= span * 0.999)


def _thought_phrases(prompter: GamePrompter) -> Iterator[str]:
    moves, names = prompter.moves, prompter.spec.outline.tree.names
    asked = [f"{verb} {name}" for verb in ("prefer", "avoid") for name in names]
    fillings = {
        "practice": [*prompter.facts, READY],
        "search": ["/".join(path) for path in moves.paths],
        "rule": asked,
        "lore": asked,
        "trial": [""],
    }
    yield "<think>"
    yield from (describe_move(moves, move) for move in range(len(moves)))
    yield from (REASONS[kind].format(text) for kind, some in fillings.items() for text in some)


def _action_phrases(moves: Moves) -> Iterator[str]:
    outcomes = [
        dict(zip(moves.stakes, changes, strict=True))
        for changes in product(CHANGES, repeat=len(moves.stakes))
    ]
    actions = [
        *(moves.write(move, "model", outcomes[0]) for move in range(len(moves))),
        *(moves.write(0, because, outcomes[0]) for because in REASONS),
        *(moves.write(0, "model", outcome) for outcome in outcomes),
        *(moves.write(0, "model", outcomes[0], 1 + more) for more in range(MOST_HOLDS)),
    ]
    for action in actions:
        yield from _FIELD.split(format_reply("", action).removeprefix("<think>"))
