"""The routes of the Teacher view."""

from tiltyard.core.errors import BadInput
from tiltyard.studio import teaching
from tiltyard.studio.library import Library
from tiltyard.studio.routes import Answer, Place


class TeacherRoutes:
    def __init__(self, library: Library) -> None:
        self._folder = library.folder
        self._library = library

    def planner(self, monster: str) -> Answer:
        """Name the stage whose plans the monster was taught from, if that is in the folder."""
        stage = self._library.experience(monster).stage
        return {"plans": stage and self._folder.name_of(stage)}

    def teacher(self, monster: str, plans: str, number: Place, writer: str | None) -> Answer:
        experience = self._library.experience(monster)
        every = experience.plans(self._folder.find(plans))
        if number >= len(every):
            raise BadInput(f"There is no fight {number + 1} of {plans}: the last is {len(every)}.")
        plan = every[number]
        if writer:
            beside = teaching.beside_writer(self._library.writer(writer), plan)
        else:
            beside = teaching.beside_network(experience, plan)
        return {"plans": [one.made.scenario for one in every]} | beside
