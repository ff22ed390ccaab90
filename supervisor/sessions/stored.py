"""Naming, reading and removing stored sessions."""

import asyncio
import hashlib
import os

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Agent
from pepe.supervisor.sessions import lock
from pepe.supervisor.sessions.tree import Tree
from pepe.supervisor.store.sessions import Record, Session, Sessions

LONGEST_KEY = 200


def new_key() -> str:
    return os.urandom(4).hex()


def session_of(agent: Agent, key: str) -> Session:
    """By the agent's id, so that it follows a rename and never reaches a namesake."""
    if not (key.strip() and key.isprintable() and len(key) <= LONGEST_KEY):
        raise UsageError(f"A session's key has 1 to {LONGEST_KEY} printable characters. Choose another.")
    return Session(hashlib.sha256(f"{agent.id}\n{key}".encode()).hexdigest()[:32], agent.project.id, agent.id, key)


async def read_tree(home: Home, sessions: Sessions, record: Record) -> Tree:
    running = lock.is_held(home, record.session)
    return await asyncio.to_thread(lambda: Tree(record, sessions.entries(record), running))


async def remove(home: Home, sessions: Sessions, record: Record) -> None:
    """Raises Busy while a turn runs in it."""
    async with lock.held(home, record.session):
        await sessions.remove(record.session.id)
        lock.path_of(home, record.session).unlink(missing_ok=True)
