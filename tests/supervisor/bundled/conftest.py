import re
import tomllib

import pytest

from support.rig import ROOT


@pytest.fixture(scope="session")
def manifest():
    def read(name):
        code = (ROOT / "supervisor" / "bundled" / f"{name}.py").read_text()
        block = re.match(r"# /// script\n(.*?)# ///\n", code, re.DOTALL)[1]
        return code, tomllib.loads(re.sub(r"(?m)^# ?", "", block))

    return read


@pytest.fixture
def bundled(rig, manifest):
    """Pins a bundled plugin, with the grants that it asks for and those given."""

    def pin(name, slot, **grants):
        code, asked = manifest(name)
        rig.plugin(name, code, pin=slot)
        rig.grant(name, **{**asked["tool"]["pepe"], **grants})

    return pin
