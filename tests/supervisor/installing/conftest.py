import json

import pytest

from pepe.supervisor.installing.install import install, update


class Author:
    """Writes plugins outside the home, and installs them as an operator who agrees unless told not to."""

    def __init__(self, rig, folder):
        self.rig = rig
        self.folder = folder
        self.asked = []

    @staticmethod
    def code(says="'v1'", asks="", needs=(), tool="say", top=""):
        block = [f"dependencies = {json.dumps(needs)}", "[tool.pepe]", *asks.splitlines()]
        header = "".join(f"# {line}\n" for line in ("/// script", *block, "///"))
        return f"{header}{top}\ndef {tool}(ctx): return {says}\ntools = [{tool}]\n"

    def write(self, *arguments, at="p.py", **options):
        path = self.folder / at
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.code(*arguments, **options))
        return path

    def _answer(self, yes):
        return lambda proposal: self.asked.append(proposal) or yes

    async def install(self, source, yes=True, **options):
        return await install(self.rig.services, str(source), consent=self._answer(yes), **options)

    async def update(self, name="p", yes=True, **options):
        return await update(self.rig.services, name, consent=self._answer(yes), **options)

    async def says(self, tool="say"):
        await self.rig.tool(tool)
        return self.rig.results[-1].splitlines()[1]

    def entry(self, name="p"):
        return json.loads(self.rig.home.config.read_text()).get("plugins", {}).get(name)

    def snapshot(self):
        home = self.rig.home
        paths = [home.config, *home.plugins.rglob("*"), *home.plugin_environments("p").glob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def author(rig, tmp_path):
    return Author(rig, tmp_path / "source")
