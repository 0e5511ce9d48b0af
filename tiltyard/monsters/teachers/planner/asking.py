"""The planner as a language model, and the verifier's model, which may mend a reply's structure."""

import re
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.moves import MalformedStep
from tiltyard.monsters.policy.prompts import GamePrompter, format_reply
from tiltyard.monsters.teachers.models.questions import LONGEST_THOUGHT, Question, Teacher
from tiltyard.monsters.teachers.planner.proposals import Proposal, Turn
from tiltyard.tasks.similarity import find_action
from tiltyard.tasks.solutions import split_thought

_REVISING = "The verifier rejects that step. {why} Give the step again, corrected."
_MENDING = (
    "This reply should hold one action as JSON, and does not. {why} Write that same action "
    "properly. Change none of its choices.\n\n{reply}"
)


class ModelPlanner:
    def __init__(self, briefing: GamePrompter, teacher: Teacher, lore: Mapping[str, str]) -> None:
        """`lore` has the dossier in words, by situation."""
        self._briefing, self._teacher, self._lore = briefing, teacher, lore

    def propose(self, fights: FightBatch, turns: Sequence[Turn]) -> list[Proposal]:
        questions = [self._question(fights, turn) for turn in turns]
        return list(map(Proposal, self._teacher.ask(questions)))

    def _question(self, fights: FightBatch, turn: Turn) -> Question:
        """A revision's schema leaves out what the verifier has refuted."""
        briefing, scenario = self._briefing, fights.scenarios[turn.row]
        lore = self._lore.get(scenario.name.rpartition("#")[0], self._lore[""])
        messages = [
            {"role": "system", "content": f"{briefing.system}\n{lore}".strip()},
            {"role": "user", "content": turn.prompt},
        ]
        for text, finding in turn.rejected:
            messages.append({"role": "assistant", "content": text})
            messages.append({"role": "user", "content": _REVISING.format(why=finding.why)})
        findings = [finding for _, finding in turn.rejected]
        has_strayed = any(finding.fault == "character" for finding in findings)
        narrow = briefing.in_character if has_strayed else briefing.allowed
        moves = np.flatnonzero(narrow(fights.features[[turn.row]], fights.masks[[turn.row]])[0])
        known = {one.move: one.changes for one in findings if one.changes and one.holds == 1}
        seed = zlib.crc32(f"{scenario.seed} {turn.variant} {turn.number} {len(findings)}".encode())
        return Question(messages, briefing.moves.schema(moves, known), True, seed % 2**31)


def mended(
    briefing: GamePrompter, teacher: Teacher, broken: Sequence[tuple[str, str]]
) -> list[str]:
    """From (reply, what is wrong with it). A mend that makes a choice of its own is refused."""
    schema = briefing.moves.schema(np.arange(len(briefing.moves)), {})
    questions = [
        Question([{"role": "user", "content": _MENDING.format(why=why, reply=text)}], schema)
        for text, why in broken
    ]
    answers = teacher.ask(questions)
    return [_mend(briefing, text, one) for (text, _), one in zip(broken, answers, strict=True)]


def _mend(briefing: GamePrompter, text: str, answer: str) -> str:
    action = find_action(answer[answer.find("{") : answer.rfind("}") + 1]) or {}
    try:
        move, holds = briefing.moves.read(action)
    except MalformedStep:
        return text
    chosen = [*briefing.moves.names(move), *action["expected"].values()]
    said = iter(re.findall(r"\w+", text.rpartition("</think>")[2].lower()))
    if not all(word.lower() in said for word in chosen):  # each, and in that order
        return text
    thought = split_thought(text).thought.replace("<", "")[:LONGEST_THOUGHT]
    return format_reply(thought, briefing.moves.write(move, "model", action["expected"], holds))
