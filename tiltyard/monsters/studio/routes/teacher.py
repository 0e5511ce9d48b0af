"""The routes of the Teacher view."""

from contextlib import suppress

from tiltyard.core.errors import BadInput
from tiltyard.monsters.studio import teaching
from tiltyard.monsters.studio.library import Library
from tiltyard.monsters.studio.plans import read_plans
from tiltyard.monsters.studio.routes import Answer, Place


class TeacherRoutes:
    def __init__(self, library: Library) -> None:
        self._folder = library.folder
        self._library = library

    def planner(self, monster: str) -> Answer:
        """Name the stage whose plans the monster was taught from, if that is in the folder."""
        stage = self._library.experience(monster).stage
        return {"plans": stage and self._folder.name_of(stage)}

    def teacher(self, monster: str | None, plans: str, number: Place, writer: str | None) -> Answer:
        """Compare a fight's steps with those of the language model `writer`, or else the monster.

        `starts` has each step's tick. It is None where no monster's game can replay the fight.
        """
        every = read_plans(stage := self._folder.find(plans))
        if number >= len(every):
            raise BadInput(f"There is no fight {number + 1} of {plans}: the last is {len(every)}.")
        made, replayed = every[number], None
        if writer:
            beside = teaching.beside_writer(self._library.writer(writer), made)
            if monster:
                with suppress(BadInput):  # It may be of another species, or have no game.
                    replayed = self._library.experience(monster).plans(stage)[number]
        elif monster:
            experience = self._library.experience(monster)
            replayed = experience.plans(stage)[number]
            beside = teaching.beside_network(experience, replayed)
        else:
            raise BadInput("Name a monster or a language model as the student.")
        outcome = "won" if made.won else "did not win"
        return beside | {
            "plans": [one.scenario for one in every],
            "outcome": replayed.recording.outcome if replayed else outcome,
            "starts": replayed.starts if replayed else None,
        }
