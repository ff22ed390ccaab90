"""Finding stored sessions by what a person knows of them."""

import sys

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.wording import first_few
from pepe.supervisor.exports.heading import agent_of
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.sessions import Record
from pepe.supervisor.usage.reports import Reports

ID_SHOWN = 12
_SHORTEST_ID = 8
_ALL = sys.maxsize
_NAMED = 10
_SUGGESTED_FROM = 1000


def owned_by(names: Reports, agent: str | None, project: str | None) -> dict[str, str | None]:
    """Filters for `Sessions.latest`. An agent or a project that was removed goes by its id."""
    if agent is None and project is None:
        return {}
    if project == "":  # likely a script's unset variable, which the config refuses
        names.config.project(project)
    selection = names.select(project, agent)
    return {"project_id": selection.project_id, "agent_id": selection.agent_id}


def find(services: Services, name: str, agent: str | None, project: str | None) -> Record:
    """By its key, or else by the start of its id. This blocks."""
    names, sessions = Reports(services.accounts.ledger, services.file.current()), services.sessions
    owner = owned_by(names, agent, project)
    found = sessions.latest(limit=_ALL, offset=0, session_key=name, **owner) if name.isprintable() else []
    if not found and len(name) >= _SHORTEST_ID and name.isalnum():
        wanted = {field: value for field, value in owner.items() if value}.items()
        found = [record for record in sessions.starting_with(name.lower()) if wanted <= vars(record.session).items()]
    if len(found) == 1:
        return found[0]
    if found:
        owners = [f"{agent_of(item.session, names)} (id {item.session.id[:ID_SHOWN]})" for item in found]
        listed = first_few(owners, _NAMED)
        raise UsageError(f"Several agents have a session {name!r}: {listed}. Add --agent, or give the id for the key.")
    whose = f" of {agent}" if agent else f" in project {project}" if project else ""
    recent = sessions.latest(limit=_SUGGESTED_FROM, offset=0, **owner)
    near = services.secrets.mask(suggest(name, (record.session.key for record in recent)))
    raise UsageError(f"There is no session {name!r}{whose}.{near} See `pepe session list`.")
