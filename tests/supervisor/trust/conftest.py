import json
import textwrap
from contextlib import asynccontextmanager

import pytest

from pepe.supervisor.core import supervisor
from pepe.supervisor.trust.contents import read
from pepe.supervisor.trust.loading import loaded


class Work:
    """A working folder, and the warnings that loading it has given."""

    def __init__(self, home, root):
        self.home, self.root, self.warnings = home, root, []
        root.mkdir()

    def write(self, path, text):
        file = self.root / ".pepe" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def settings(self, **settings):
        return self.write("settings.json", json.dumps(settings))

    def load(self, project=None):
        return loaded(self.home, self.root, read(self.root), project, self.warnings.append)

    @asynccontextmanager
    async def trusted(self, rig):
        """Meanwhile the rig's turns run as in this folder."""
        usual = rig.services
        with self.load() as file:
            async with supervisor(file) as rig.services:
                yield
        rig.services = usual

    @property
    def warned(self):
        return "\n".join(self.warnings)


@pytest.fixture
def work(home, tmp_path):
    return Work(home, tmp_path / "work")


@pytest.fixture
def other(home, tmp_path):
    return Work(home, tmp_path / "other")
