"""The manual's examples work, and its tables keep up with the code."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from pepe.cli.main import build
from pepe.protocol.events import Event
from pepe.protocol.failures import Reason
from pepe.supervisor.config import schema, server_schema
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.values import PACKS
from pepe.supervisor.core import BUILTIN_TOOLS
from pepe.supervisor.demo.scripted_model import ScriptedModel
from pepe.supervisor.platforms.providers import BUILTIN
from pepe.supervisor.trust.settings import FolderSettings, SandboxLimits
from support.rig import EXAMPLES, ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"{name}.md" for name in ("getting-started", "agents", "projects", "slots", "plugins", "hooks", "privacy")),
        "trust.md",
    ],
)
def test_a_pages_plugins_and_commands_run_in_order(pepe, page):
    shutil.copytree(EXAMPLES, pepe.folder / "examples")
    for code in blocks(page, "python"):
        (pepe.folder / f"""{re.search(r'^name = "(.*)"', code, re.MULTILINE)[1]}.py""").write_text(code)
    script = "".join(blocks(page, "sh"))
    assert "pepe " in script
    with ScriptedModel(lambda body: "An answer.") as model:
        installed = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        path = installed if page == "README.md" else pepe.forks.path()
        env = {**os.environ, "PATH": path, "OPENAI_BASE_URL": model.base_url}
        done = subprocess.run(
            ["bash", "-exo", "pipefail", "-c", script],
            cwd=pepe.folder,
            env=env,
            input="",
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_flag_in_an_example_exists(page):
    root = typer.main.get_command(build())
    text = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|[$|&] )pepe ([^|\n]*)", text, re.MULTILINE):
        command, words = root, shlex.split(line, comments=True)
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags, line


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "json")])
def test_every_config_example_loads_without_a_warning(home, text):
    home.make(home.root)
    home.config.write_text(text)
    assert ConfigFile(home, pytest.fail).current().document.model_fields_set


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], f"{target}#{anchor}"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("channels.md", [*ChannelEntry.model_fields, *BUILTIN]),
        ("dashboard.md", server_schema.DashboardEntry.model_fields),
        ("models.md", schema.ModelEntry.model_fields),
        ("privacy.md", [*schema.RedactionEntry.model_fields, *schema.PatternEntry.model_fields, *PACKS]),
        ("sandbox.md", schema.SandboxEntry.model_fields),
        ("slots.md", Reason),
        ("trust.md", [*FolderSettings.model_fields, *SandboxLimits.model_fields]),
        (
            "tools.md",
            [name for tool in BUILTIN_TOOLS.values() for name in (tool.spec.name, *tool.spec.parameters["properties"])],
        ),
        (
            "turns.md",
            [name.rstrip("_") for event in Event.__subclasses__() for name in (event.type, *event.__annotations__)],
        ),
    ],
)
def test_a_reference_page_names_all_that_the_code_has(page, names):
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGES[page].read_text()))))
    assert set(names) <= documented
