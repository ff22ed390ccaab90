import pytest

from pepe.supervisor.exports import documents
from pepe.supervisor.sessions.stored import read_tree, session_of
from pepe.supervisor.store.sessions import Entry, Record


@pytest.fixture
def stored(rig):
    """Store a session. An entry is a message that follows the one before, or `(parent, kind, data)`."""

    async def stored(*entries, leaf=-1, key="work", agent=None, title="", state=None):
        services, made = rig.services, []
        for id_, entry in enumerate(entries, 1):
            parent, kind, data = entry if isinstance(entry, tuple) else (id_ - 1 or None, "message", entry)
            made.append(Entry(id_, parent, 1_700_000_000 + id_, kind, data))
        session = session_of(services.file.current().agent(agent), key)
        record = Record(session, len(made) if leaf == -1 else leaf, state or {}, 1, len(made), title)
        await services.sessions.save(Record(session, None, {}), record, made)
        return await read_tree(rig.home, services.sessions, record)

    return stored


@pytest.fixture
def exported(rig):
    async def exported(tree, format, warn=pytest.fail, leaf=None):
        transcript = await documents.transcript_of(rig.services, tree, warn, leaf)
        return await documents.render(transcript, documents.Format(format))

    return exported
