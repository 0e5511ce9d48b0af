"""The route of the Teacher view."""

from tiltyard.studio import teaching
from tiltyard.studio.library import Library
from tiltyard.studio.routes import Answer, Place


class TeacherRoutes:
    def __init__(self, library: Library) -> None:
        self._folder = library.folder
        self._library = library

    def teacher(self, monster: str, plans: str, number: Place, writer: str | None) -> Answer:
        experience = self._library.experience(monster)
        every = experience.plans(self._folder.find(plans))
        plan = every[min(number, len(every) - 1)]
        if writer:
            beside = teaching.beside_writer(self._library.writer(writer), plan)
        else:
            beside = teaching.beside_network(experience, plan)
        return {"plans": [one.made.scenario for one in every]} | beside
