"""Work that the server starts by itself is admitted like any client's turn."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from pepe.supervisor.config.view import Project
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site

T = TypeVar("T")


class Hosting:
    def __init__(self, site: Site) -> None:
        self._site = site

    def has_room(self, project: Project) -> bool:
        try:
            self._site.turns.check(self._site.services.file.current(), project)
        except Refusal:
            return False
        return True

    def start(self, project: Project, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        return self._site.turns.adopt(project, work)
