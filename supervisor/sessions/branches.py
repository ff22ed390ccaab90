"""Moving about in a session's tree. Nothing here erases an entry."""

import asyncio
import dataclasses

from pepe.protocol.errors import UsageError
from pepe.supervisor.sessions.journal import Journal
from pepe.supervisor.sessions.marks import OUTSIDE
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.sessions.tree import Role, Tree
from pepe.supervisor.store.sessions import Entry, Kind, Sessions


def start_afresh(journal: Journal, *, keep_grants: bool = False) -> None:
    grants = journal.state.grants if keep_grants else set()
    journal.state.ended = False
    journal.move(None, [], SessionState(grants=grants, chosen_model=journal.state.chosen_model))


async def move(sessions: Sessions, journal: Journal, tree: Tree, leaf: int | None) -> None:
    if leaf is None:
        return start_afresh(journal, keep_grants=True)
    context = await asyncio.to_thread(sessions.context, tree.record.session.id, leaf)
    same = tree.record.leaf is not None and tree.root(tree.record.leaf) == tree.root(leaf)
    return journal.move(leaf, context, None if same else _state_at(tree, leaf))


def _state_at(tree: Tree, leaf: int | None) -> SessionState:
    """The model that the user chose last holds for all of a session's conversations."""
    state = SessionState.from_json(None if leaf is None else tree.state_of(leaf))
    state.chosen_model = tree.record.state.get("chosen_model")
    return state


def destination(tree: Tree, chosen: int) -> tuple[int | None, Said | None]:
    """The leaf for a chosen entry. What the user said is left out, and returned for them to change."""
    entry = tree.entries.get(chosen)
    if entry is None or entry.kind in (Kind.STAND_IN, Kind.STATE):
        raise UsageError(f"The session {tree.record.session.key!r} has no entry {chosen} to go to.")
    if said := said_in(tree, chosen):
        return entry.parent, said
    # Calls that have their results keep them.
    while results := [child for child in tree.children(chosen) if tree.entries[child].data.get("role") == "tool"]:
        chosen = results[-1]
    return chosen, None


def said_in(tree: Tree, entry: int) -> Said | None:
    shown = tree.shown(entry)
    if shown.role is Role.SHELL:
        return Said(f"!{shown.typed}")
    if shown.role is not Role.USER:
        return None
    return Said(shown.text, shown.images, shown.typed, tuple(tree.entries[entry].data.get(OUTSIDE, ())))


def last_said(tree: Tree, leaf: int | None, *roles: Role) -> int | None:
    return next((entry.id for entry in reversed(tree.path(leaf)) if tree.shown(entry.id).role in roles), None)


def replied_since(tree: Tree, entry: int) -> bool:
    """On the active branch."""
    return (last_said(tree, tree.record.leaf, Role.ASSISTANT) or 0) > entry


def retry_point(tree: Tree) -> tuple[int, Said]:
    """Where a retry goes on from, and the message that it answers. What a cut-off turn has done is not done again."""
    leaf = left_out(tree) or tree.record.leaf
    if leaf is None or (asked := last_said(tree, leaf, Role.USER)) is None:
        raise UsageError("There is no message to retry yet.")
    last = tree.shown(last_said(tree, leaf, Role.USER, Role.ASSISTANT) or asked)
    said = said_in(tree, asked)
    assert said
    point = asked if last.role is Role.ASSISTANT and not last.calls else leaf
    return point, dataclasses.replace(said, outside=_read_since_an_answer(tree, point))


def _read_since_an_answer(tree: Tree, leaf: int) -> tuple[str, ...]:
    """The outside content that a turn which goes on from here is still acting on."""
    sources: set[str] = set()
    for entry in reversed(tree.path(leaf)):
        if entry.data.get("role") == "assistant" and not entry.data.get("tool_calls"):
            break
        sources.update(entry.data.get(OUTSIDE, ()))
    return tuple(sorted(sources))


def left_out(tree: Tree) -> int | None:
    """The ending of the latest turn, if that began at the leaf and failed before any reply."""
    newest = next((entry for entry in reversed(tree.entries.values()) if entry.kind != Kind.STATE), None)
    if newest is None or newest.kind != Kind.ENDING or newest.data["cancelled"]:
        return None
    for entry in reversed(tree.path(newest.id)):
        if entry.data.get("role") == "assistant":
            break
        if entry.parent == tree.record.leaf:
            return newest.id
    return None


def copy(tree: Tree, leaf: int | None, into: Journal) -> None:
    """Start an empty session with one branch of another."""
    into.state = _state_at(tree, leaf)
    if leaf is None:
        return into.save_state(anyway=into.state.chosen_model is not None)
    path = tree.path(leaf)
    sent = {id_ for entry in path if entry.kind == Kind.COMPACTION for id_ in entry.data["context"]}
    ids = {old: new for new, old in enumerate(sorted(sent | {entry.id for entry in path}), 1)}

    def renumbered(entry: Entry) -> Entry:
        changed = {"context": [ids[id_] for id_ in entry.data["context"]]} if entry.kind == Kind.COMPACTION else {}
        return entry._replace(id=ids[entry.id], parent=ids.get(entry.parent or 0), data=entry.data | changed)

    return into.copy_in([renumbered(tree.entries[id_]) for id_ in ids], ids[leaf], tree.record.title)
