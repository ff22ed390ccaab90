import json

import pytest

from pepe.supervisor.config.file import ConfigFile
from support.cli import write_config


@pytest.fixture
def configured(home):
    def configured(**document):
        write_config(home, document)
        return ConfigFile(home)

    return configured


@pytest.fixture
def raw(home):
    return lambda: json.loads(home.config.read_text())


@pytest.fixture
def everything(home):
    """Each path in the home, with a file's bytes. Locks and the database aside."""

    def everything():
        paths = (path for path in home.root.rglob("*") if path.relative_to(home.root).parts[0] not in ("data", "kept"))
        kept = list(home.kept.glob("*"))
        return {path: path.is_file() and path.read_bytes() for path in (*paths, *kept)}

    return everything


@pytest.fixture
def put(home):
    def put(folder, text, name="MEMORY.md"):
        (home.make(folder) / name).write_text(text)

    return put
