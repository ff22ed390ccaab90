import base64
import tarfile

import pytest

from pepe.cli.run_words import Words, sort_out
from pepe.supervisor.config.file import ConfigFile
from support.cli import write_config
from support.rig import untimed

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["@a.py", "@b.png", "compare"], (None, "compare", ("a.py", "b.png"))),
        (["coder", "compare", "@a.py"], ("coder", "compare", ("a.py",))),
        (["compare", "@gone"], (None, "compare", ("gone",))),
        (["coder", "@my notes"], ("coder", "", ("my notes",))),
        (["@a.py", "@gone"], (None, "", ("a.py", "gone"))),
        (["@bob asks why", "@a.py"], (None, "@bob asks why", ("a.py",))),
        (["@bob"], (None, "@bob", ())),
        (["coder", "@src"], ("coder", "@src", ())),
        (["coder", "@"], ("coder", "@", ())),
    ],
)
def test_arguments_are_sorted_out(home, tmp_path, words, expected):
    write_config(home, {"agents": {"coder": {}}})
    (tmp_path / "src").mkdir()
    for name in ("a.py", "my notes"):
        (tmp_path / name).touch()
    assert sort_out(ConfigFile(home).current(), None, words, tmp_path, False) == Words(*expected)


def test_files_and_images_reach_the_model(pepe, scripted):
    model = scripted("ok")
    (pepe.folder / "a.py").write_text("A")
    (pepe.folder / "b.png").write_bytes(PNG)
    assert "Did you mean 'a.py'?" in pepe("run", "@aa.py", "compare", status=2).stderr
    assert '"tainted"' not in pepe("run", "@a.py", "@b.png", "compare", "--json").stdout
    (request,) = model.requests
    parts = request["messages"][-1]["content"]
    assert parts[0]["text"].startswith(f'compare\n\n<file name="{pepe.folder}/a.py">\nA\n</file>')
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert urls == [f"data:image/png;base64,{base64.b64encode(PNG).decode()}"]


def test_a_template_is_called_and_piped_input_stays_text(pepe, scripted, tmp_path):
    model = scripted("ok")
    (pepe.home.make(pepe.home.prompts) / "review.md").write_text("Review @$1 and @../private.txt")
    for path in (pepe.folder / "a.py", pepe.folder / "b.py", tmp_path / "private.txt"):
        path.write_text(path.stem)
    assert "'../private.txt' is not attached" in pepe("run", "/review a.py", stdin="@b.py").stderr
    assert untimed(model.requests[0]["messages"][-1]["content"]) == (
        f'Review @a.py and @../private.txt\n\n<file name="{pepe.folder}/a.py">\na\n</file>\n\n@b.py'
    )


def test_a_customers_prompt_names_no_file(pepe, scripted):
    model = scripted("ok")
    (pepe.folder / "a.py").write_text("A")
    pepe("run", "--as-customer", "@a.py")
    assert untimed(model.requests[0]["messages"][-1]["content"]) == "@a.py"


def test_a_folders_template_needs_trust_and_its_instructions_do_not(pepe, scripted):
    model = scripted("ok", "ok")
    (prompts := pepe.folder / ".pepe" / "prompts").mkdir(parents=True)
    (prompts / "plan.md").write_text("Plan $1.")
    (pepe.folder / "AGENTS.md").write_text("Use tabs.")
    pepe("run", "/plan it")
    pepe("run", "/plan it", "--trust")
    assert [untimed(request["messages"][-1]["content"]) for request in model.requests] == ["/plan it", "Plan it."]
    assert "Use tabs." in model.requests[0]["messages"][0]["content"]


def test_agent_prompt_shows_the_context_files_that_a_run_sends(pepe, scripted):
    model = scripted("ok", "ok")
    (pepe.folder / "CLAUDE.md").write_text("Use tabs.")
    for at, flags in enumerate([(), ("--no-context-files",)]):
        pepe("run", "hi", *flags)
        system = model.requests[at]["messages"][0]["content"]
        assert ("Use tabs." in system) == (not flags)
        assert pepe("agent", "prompt", "assistant", *flags).stdout == system + "\n"


def test_a_backup_takes_instructions_and_templates(pepe, tmp_path):
    pepe.configure({})
    (pepe.home.root / "AGENTS.md").write_text("Be brief.")
    (tmp_path / "dotfiles").mkdir()
    (tmp_path / "dotfiles" / "review.md").write_text("Review.")
    pepe.home.prompts.symlink_to(tmp_path / "dotfiles")
    pepe("backup", "--output", "saved.tgz")
    with tarfile.open(pepe.folder / "saved.tgz") as archive:
        assert archive.extractfile("home/AGENTS.md").read() == b"Be brief."
        assert archive.extractfile("home/prompts/review.md").read() == b"Review."


def test_text_that_a_script_passes_on_attaches_nothing_from_outside_the_folder(pepe, scripted):
    model = scripted("A", "B", "C")
    (pepe.folder.parent / "private.txt").write_text("THE SECRET")
    assert "argument of its own" in pepe("run", "see @../private.txt").stderr
    pepe("chat", stdin="see @../private.txt")
    pepe("run", "@../private.txt", "see")
    assert ["THE SECRET" in str(body) for body in model.requests] == [False, False, True]
