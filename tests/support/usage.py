"""Priced calls with known counts, and reading the ledger."""

import sqlite3
from contextlib import closing
from datetime import datetime

from pepe.supervisor.demo.scripted_model import Raw, chunk, sse

PRICES = {"input_price": 1, "output_price": 1, "max_tokens": 1_000_000}
"""A million tokens cost 1, and a call holds a little over 1."""
ONE = 10**9


def counted(delta=None, **usage):
    return Raw(sse(chunk(**(delta or {"content": "ok"})), chunk("stop"), {"usage": usage}, "[DONE]"))


def costing(amount, *, tool=None):
    """A reply that costs this much at PRICES."""
    calls = tool and {"tool_calls": [{"index": 0, "id": "c", "function": {"name": tool, "arguments": "{}"}}]}
    return counted(calls, prompt_tokens=10, completion_tokens=round(amount * 1_000_000) - 10)


def sql(home, statement, *values):
    with closing(sqlite3.connect(home.database, isolation_level=None, timeout=30)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement, values)]


def ledger(home, *columns):
    return [tuple(row.values()) for row in sql(home, f"SELECT {', '.join(columns)} FROM ledger ORDER BY rowid")]


def moment(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1_000_000


def caps(rig, **fields):
    rig.configure(projects={"default": fields})


def standing(rig, project=None):
    config = rig.services.file.current()
    return rig.services.accounts.standing(config, config.project(project))
