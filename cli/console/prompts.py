"""Turning what was typed into a message: a template or skill is expanded, and files attached. All of this blocks."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Project
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.skills import library

_SKILL = re.compile(r"/skill:(\S+)\s*")


@dataclass
class Prompts:
    """`notes` gathers what the user should be told."""

    home: Home
    project: Project
    folder: Path | None
    scripted: bool
    notes: list[str] = field(default_factory=list)

    def described(self) -> dict[str, str]:
        """The templates and skills, by the name after the slash."""
        from pepe.supervisor.context.templates import find_templates

        templates = find_templates(self.home, self._folder_prompts, self.notes.append)
        skills = (skill for skill in library.visible(self.home, self.project) if not skill.problem)
        return {
            **{name: template.description for name, template in templates.items()},
            **{f"skill:{skill.name}": skill.description for skill in skills},
        }

    def called(self, text: str) -> Said | None:
        """What `/name arguments` stands for, or None if there is no such name."""
        from pepe.supervisor.context.templates import expand_call

        if skill := _SKILL.match(text):
            return replace(self._with_skill(skill[1], text[skill.end() :]), typed=text)
        expanded = expand_call(text, self.home, self._folder_prompts, self.notes.append)
        return None if expanded is None else self.attached(expanded, text)

    def attached(self, text: str, typed: str | None = None) -> Said:
        if "@" not in text and "@" not in (typed or ""):
            return Said(text, typed=typed)
        from pepe.supervisor.context.attachments import attach

        return attach(text, self.folder, self.home, typed=typed, scripted=self.scripted, note=self.notes.append)

    def _with_skill(self, name: str, arguments: str) -> Said:
        from pepe.supervisor.tools.skills import instructions

        skill = library.find(library.visible(self.home, self.project), name, "See `pepe skill list`.")
        if skill.problem:
            raise UsageError(f"The skill {name} cannot be loaded: {skill.problem}.")
        said = self.attached(arguments)
        return replace(said, text=f"{instructions(skill)}\n\n{said.text or 'Follow this skill.'}")

    @property
    def _folder_prompts(self) -> Path | None:
        return self.home.folder / "prompts" if self.home.folder else None
