import asyncio
import os
import stat

import pytest

from pepe.supervisor.backup.create import create
from pepe.supervisor.config.home import Home
from pepe.supervisor.store.database import Database
from support.cli import write_config


@pytest.fixture
def workspace(home):
    """That of the one agent in a small home."""
    write_config(home, {"agents": {"a": {"id": "id-a"}}})
    home.make(home.database.parent)
    asyncio.run(Database(home.database).close())
    folder = home.make(home.workspace("default", "a"))
    (folder / "MEMORY.md").write_text("green tea")
    return folder


@pytest.fixture
def archive(home, workspace, tmp_path):
    return create(home, tmp_path / "saved.tgz").path


@pytest.fixture
def other(tmp_path):
    return Home.at(tmp_path / "other" / "home")


@pytest.fixture
def tree():
    def describe(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        return content, stat.filemode(status.st_mode), status.st_mtime_ns

    def tree(root):
        """All under a folder but `data` itself and the locks, whose times change with any command."""
        paths = {str(path.relative_to(root)): path for path in root.rglob("*")}
        return {name: describe(path) for name, path in paths.items() if not "data/locks".startswith(name[:10])}

    return tree
