"""What is said of a session as a whole."""

from dataclasses import dataclass

from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.store.sessions import Record, Session
from pepe.supervisor.usage.reports import Reports

_TITLE = 200


@dataclass(frozen=True)
class Heading:
    """Its fields are public, as those of a session in `--json` and in JSONL."""

    id: str
    key: str
    agent: str
    agent_id: str
    project: str
    project_id: str
    title: str
    folder: str | None
    source: str
    updated_at: float
    leaf: int | None


def heading_of(record: Record, names: Reports, mask: Mask) -> Heading:
    session, title = record.session, record.title
    return Heading(
        session.id,
        mask(session.key),
        agent_of(session, names),
        session.agent_id,
        names.name("project", session.project_id),
        session.project_id,
        one_line(well_formed(mask(title, cut=len(title) > _TITLE)), _TITLE),
        record.folder and well_formed(mask(record.folder)),
        record.source,
        record.updated_at,
        record.leaf,
    )


def agent_of(session: Session, names: Reports) -> str:
    """Its handle. One that was removed has its last name and its id."""
    project = names.config.find_project(session.project_id)
    agent = project and (names.config.find_agent(session.agent_id, project) or names.config.stand_in(project))
    return agent.handle if agent and agent.id == session.agent_id else names.name("agent", session.agent_id)
