"""Changing an installed plugin's grants. Running supervisors see the change, and end the workers that it touches."""

from pathlib import Path

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.config.file import ConfigFile, Draft
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.plugin_schema import Grants
from pepe.supervisor.config.view import Project, Scope
from pepe.supervisor.installing.grants import still_reaching, widened, without, written
from pepe.supervisor.installing.standing import standing, with_own_grants
from pepe.supervisor.plugins import source


def grant(
    file: ConfigFile,
    name: str,
    project: str | None,
    more: Grants,
    *,
    allow_unconfined: bool = False,
    shown: str | None = None,
) -> None:
    """A project's first own grants start from the installation's. `shown` is the hash of the code agreed to."""
    _refuse_unconfined_in(project, allow_unconfined)
    for path in more.read_paths:
        _check_readable(file, Path(path))
    with file.edit() as draft:
        owner = draft.before.scope(None, project).project
        now = standing(file.home, draft.before, name, owner)
        if written(more):
            if now.withheld:
                raise UsageError(f"{name} cannot hold grants: {now.withheld}.")
            if shown not in (None, now.sha256):
                raise UsageError(f"Nothing was granted, as {name} has changed meanwhile. See what it asks for now.")
            terms_in(draft, name, owner)["grants"] = written(widened(now.granted, more))
        if allow_unconfined:
            terms_in(draft, name, None)["allow_unconfined"] = True


def revoke(
    file: ConfigFile, name: str, project: str | None, less: Grants | None, *, allow_unconfined: bool = False
) -> bool:
    """With `less` None, all of them. Returns whether anything was held.

    With no project it reaches every project's own grants too, and those kept for a rollback.
    """
    _refuse_unconfined_in(project, allow_unconfined)

    def left(held: Grants | None) -> Raw:
        return written(without(held, less)) if held and less is not None else {}

    with file.edit() as draft:
        config, owner = draft.before, draft.before.scope(None, project).project
        entry = config.plugin(name)
        if name not in config.document.plugins:
            source.require(file.home, name)
        changed = False
        for place in [owner] if owner else [None, *with_own_grants(config, name)]:
            held = config.plugin(name, place).grants
            changed |= left(held) != written(held)
            # Written for a project even if it changes nothing now, so that a rollback cannot reach it.
            if held is not None or place:
                terms_in(draft, name, place)["grants"] = left(held)
        if not owner and entry.previous and entry.previous.grants:
            draft.section("plugins", name, "previous")["grants"] = left(entry.previous.grants)
        if not owner and entry.allow_unconfined and (allow_unconfined or less is None):
            del terms_in(draft, name, None)["allow_unconfined"]
            changed = True
    return changed


def check_out_of_reach(name: str, held: Grants, less: Grants) -> None:
    """After a revocation. Raises PepeError if a wider grant still covers one of its hosts."""
    for host in less.hosts:
        if wider := still_reaching(held, host):
            raise PepeError(
                f"{name} can still reach {host}, through {wider}. Revoke that, and grant the hosts that it needs."
            )


def terms_in(draft: Draft, name: str, project: Project | None) -> Raw:
    """The object that holds a plugin's terms, for a project or the installation."""
    if project is None:
        return draft.section("plugins", name)
    draft.entry(Scope(project))
    return draft.section("projects", project.name, "plugins", name)


def _refuse_unconfined_in(project: str | None, allow_unconfined: bool) -> None:
    if project is not None and allow_unconfined:
        raise UsageError("--allow-unconfined holds for the whole installation. Leave out --project.")


def _check_readable(file: ConfigFile, path: Path) -> None:
    real, home = path.resolve(), file.home
    if not real.exists():
        raise UsageError(f"There is no file or folder {path}.")
    if real.is_relative_to(home.root) or any(ours.is_relative_to(real) for ours in (home.root, home.config.resolve())):
        raise UsageError(f"{path} holds, or lies in, Pepe's home or config. Name a folder apart from them.")
