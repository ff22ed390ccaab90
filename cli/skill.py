"""`pepe skill`"""

from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.arguments import SkillName
from pepe.cli.options import AsJson, ForProject, config_file
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.protocol.wording import first_few
from pepe.supervisor.skills import library, scan
from pepe.supervisor.skills.document import text_of

app = typer.Typer(no_args_is_help=True, help="Look after skills: procedures that agents load when they need them.")

_SEE_LIST = "See `pepe skill list`."
_LISTED = 30


@app.command("list")
def list_skills(project: ForProject = None, as_json: AsJson = False) -> None:
    """List the skills that a project's agents have, and why any is skipped."""
    file = config_file()
    skills = library.visible(file.home, file.current().project(project))
    if as_json:
        terminal.answer_json([_as_json(skill) for skill in skills])
    elif skills:
        rows = ((skill.name, skill.project or "(all)", _summary(skill)) for skill in skills)
        terminal.table(("name", "project", "description"), rows)
    else:
        terminal.say("There are no skills. Add one with `pepe skill install SOURCE`.")


@app.command()
def show(name: SkillName, project: ForProject = None) -> None:
    """Print a skill's SKILL.md, and on stderr where it is and what the scan finds in it."""
    file = config_file()
    skill = library.find(library.visible(file.home, file.current().project(project)), name, _SEE_LIST)
    if skill.problem:
        raise UsageError(f"The skill at {skill.path} is skipped: {skill.problem}.")
    text = text_of(skill.read()) or ""
    terminal.answer(text.rstrip("\n"))
    terminal.say("\n".join(["", f"From {skill.path}", *scan.report(scan.scan(text))]))


@app.command()
def install(
    source: Annotated[str, typer.Argument(help="A folder, .md file or .tar.gz, or an https or git URL.")],
    project: Annotated[
        str | None, typer.Option("--project", metavar="PROJECT", help="For this project only, not for all.")
    ] = None,
    ref: Annotated[str | None, typer.Option("--ref", metavar="REF", help="A git branch, tag or commit.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a skill of the same name.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Agree without being asked.")] = False,
) -> None:
    """Check and scan a skill, ask, and put it in the home."""
    from pepe.cli.plugin_consent import confirm
    from pepe.cli.running import interruptible
    from pepe.supervisor.installing import skills

    file = config_file()
    home, owner = file.home, None if project is None else file.current().project(project).name
    found = interruptible(lambda: skills.fetch(home, source, ref))
    replaced = skills.check_room(home, owner, found.name, force=force)
    names = list(found.files)
    listed = first_few(names, _LISTED)
    lines = [f"{found.name}, from {one_line(found.source, 500)}", f"  | {found.description}", f"Files: {listed}"]
    lines += [f"It replaces {path}." for path in replaced]
    lines += scan.report(scan.scan_files({name: item.data for name, item in found.files.items()}))
    terminal.say("\n".join(lines))
    unasked = f"{found.name} was not installed, as there is no terminal to ask on: add --yes to agree."
    if not (yes or confirm("Install it?", unasked)):
        terminal.say("Nothing was installed.")
        raise typer.Exit(1)
    for copy in skills.install(home, owner, found, force=force):
        _tell_kept(copy)
    terminal.say(f"Installed {found.name} for {_scope(owner)}. Agents that have the skill tool can load it.")


@app.command()
def remove(name: SkillName, project: ForProject = None) -> None:
    """Remove a skill. One that was written or edited in the home is first copied to kept/."""
    from pepe.supervisor.installing import skills

    file = config_file()
    home, owner = file.home, file.current().project(project)
    own, common = library.stored(home, owner.name), library.stored(home, None)
    if project is not None and name in {skill.name for skill in common} - {skill.name for skill in own}:
        raise UsageError(f"{name} is installed for all projects. To remove it for all, leave out --project.")
    skill = library.find([*common, *own] if project is None else own, name, _SEE_LIST)
    if copy := skills.remove(home, skill):
        _tell_kept(copy)
    left = next((other for other in library.visible(home, owner) if other.name == name), None)
    still = f" The project {owner.name} now has the one at {left.path}." if left else ""
    terminal.say(f"Removed {name} for {_scope(skill.project)}.{still}")


def _scope(project: str | None) -> str:
    return f"the project {project}" if project else "all projects"


def _tell_kept(copy: Path) -> None:
    terminal.say(f"It was written or edited in the home, so a copy is kept at {copy}.")


def _summary(skill: library.Skill) -> str:
    if skill.problem:
        return f"SKIPPED: {skill.problem}"
    return ("(not offered to the model) " if skill.hidden else "") + one_line(skill.description, 120)


def _as_json(skill: library.Skill) -> dict[str, object]:
    return {
        "name": skill.name,
        "description": skill.description,
        "project": skill.project,
        "path": str(skill.path),
        "disable_model_invocation": skill.hidden,
        "problem": skill.problem,
    }
