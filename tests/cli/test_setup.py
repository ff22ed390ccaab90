import os
import pty
import signal

import pytest

from pepe.sandbox.command import Settings
from pepe.sandbox.report import inspect
from pepe.supervisor.demo.scripted_model import ScriptedModel, Status
from pepe.supervisor.tools.registry import BUILTIN_NAMES
from support.openrouter import code_from, openrouter

KEY = "sk-typed-in-secret-0123"


@pytest.fixture(autouse=True)
def _no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.delenv("GROQ_API_KEY", raising=False)


class Dialogue:
    def __init__(self, process, screen):
        self.process = process
        self.shown = ""
        self._screen = screen
        self._read_to = 0

    def expect(self, text):
        while (found := self.shown.find(text, self._read_to)) < 0:
            try:
                data = os.read(self._screen, 4096)
            except OSError:
                data = b""
            assert data, f"{text!r} never came:\n{self.shown}"
            self.shown += data.decode()
        self._read_to = found + len(text)

    def answer(self, question, keys):
        self.expect(question)
        os.write(self._screen, keys.encode())


@pytest.fixture
def at_terminal(pepe):
    screen, line = pty.openpty()

    def start(*arguments):
        process = pepe.start("setup", *arguments, stdin=line, stdout=line, stderr=line)
        os.close(line)
        return Dialogue(process, screen)

    yield start
    os.close(screen)


def test_flags_answer_every_question_and_a_second_run_keeps_the_rest(pepe):
    listing = Status(200, {"data": [{"id": "m", "context_length": 8192}]})
    with ScriptedModel(["ready", "ready"], models=listing) as server:
        flags = ["setup", "--base-url", server.base_url, "--name", "local"]
        done = pepe(*flags, "--model", "m", "--api-key", KEY, "--sandbox", "host", "--network", "on")
        first = pepe.config
        pepe(*flags, "--model", "n", "--context-window", "4096", "--trust-untrusted-content")
    assert done.stdout.splitlines()[-1].startswith("Next: pepe run")
    assert (first["default_model"], first["sandbox"]) == ("local", {"backend": "host", "network": True})
    assert first["models"]["local"]["context_window"] == 8192
    owner = first["agents"][first["default_agent"]]
    assert owner == {"id": owner["id"], "tools": list(BUILTIN_NAMES), "can_manage": ["*"], "auto_approve": ["*"]}
    changed = {**first["models"]["local"], "model": "n", "context_window": 4096}
    assert pepe.config == {**first, "models": {"local": changed}}
    assert [headers["authorization"] for headers in server.headers] == [f"Bearer {KEY}"] * 2
    assert KEY not in pepe.home.config.read_text()


def test_a_preset_refers_to_its_usual_variable_and_the_sandbox_is_written_down(pepe):
    with ScriptedModel(["ready"], models=Status(404)) as server:
        flags = ("--provider", "groq", "--base-url", server.base_url, "--model", "m", "--no-owner")
        pepe("setup", *flags, env={"GROQ_API_KEY": KEY})
    assert "agents" not in pepe.config
    assert pepe.config["models"]["groq"]["api_key"] == "${GROQ_API_KEY}"
    assert pepe.config["sandbox"] == {"backend": inspect(Settings(), attended=True).backend or "auto", "network": False}


def test_a_failed_test_saves_nothing(pepe):
    with ScriptedModel([Status(401, f"wrong key {KEY}")]) as server:
        failed = pepe("setup", "--base-url", server.base_url, "--api-key", KEY, "--model", "m", status=1)
    assert "nothing was saved: HTTP 401: wrong key [secret]" in failed.stderr
    assert {path.name for path in pepe.home.root.glob("*")} <= {"data"}  # the test call is metered


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs --provider or --base-url"),
        ("--provider groq --base-url URL", "needs --api-key, or set GROQ_API_KEY"),
        ("--base-url URL", "needs --model"),
        ("--provider openrouter --base-url URL --sign-in", "needs --api-key in place of --sign-in"),
        ("--provider openrouter --base-url URL --sign-in --api-key k", "not both"),
        ("--provider groq --base-url URL --sign-in", "only to openrouter, not to groq"),
        ("--provider grog", "Did you mean 'groq'?"),
        ("--base-url URL --model m --sandbox jail", "no sandbox 'jail'"),
        ("--base-url URL --model m --network a/b", "the name of a Docker network"),
    ],
)
def test_without_a_terminal_a_missing_or_wrong_answer_is_bad_usage(pepe, flags, message):
    with ScriptedModel([]) as server:
        assert message in pepe("setup", *flags.replace("URL", server.base_url).split(), status=2).stderr
    assert server.connections == 0
    assert not pepe.home.root.exists()


@pytest.mark.slow
def test_at_a_terminal_it_asks_and_hides_the_key(pepe, at_terminal):
    with ScriptedModel(["ready"], models=[*(f"big-{n}" for n in range(40)), "small-a", "small-b"]) as server:
        dialogue = at_terminal()
        dialogue.answer("Provider: ", "99\n")
        dialogue.answer("Provider: ", "custom\n")
        dialogue.answer("Base URL: ", f"{server.base_url}\n")
        dialogue.answer("Enter for none): ", f"{KEY}\n")
        dialogue.expect("and 12 more")
        dialogue.answer("Model: ", "tiny\n")
        dialogue.answer("Try it anyway? [no]: ", "\n")
        dialogue.answer("Model: ", "SMALL\n")
        dialogue.answer("Model: ", "2\n")
        dialogue.answer("Sandbox for commands [", "confined\n")
        dialogue.answer("network", "y\n")
        dialogue.answer("after reading outside content? [yes]: ", "no\n")
        dialogue.expect("Next: pepe run")
    assert dialogue.process.wait() == 0
    assert KEY not in dialogue.shown
    assert (server.requests[0]["model"], server.headers[0]["authorization"]) == ("small-b", f"Bearer {KEY}")
    assert pepe.config["sandbox"] == {"backend": "confined", "network": True}
    assert pepe.config["agents"]["assistant"]["trust_untrusted_content"] is True


def sign_in_flags(server):
    return "--provider", "openrouter", "--base-url", server.base_url, "--model", "m", "--sandbox", "host", "--no-owner"


@pytest.mark.slow
def test_with_no_key_at_hand_enter_signs_in_and_a_wrong_code_can_be_tried_again(pepe, at_terminal):
    with openrouter(KEY) as server:
        dialogue = at_terminal(*sign_in_flags(server))
        dialogue.answer("Enter to sign in): ", "\n")
        dialogue.answer("Code: ", "mistyped\n")
        dialogue.expect("That gave no key: HTTP 403: Invalid code or code_verifier.")
        dialogue.answer("Code: ", f" {code_from(dialogue.shown)} \n")
        dialogue.expect("Next: pepe run")
    assert dialogue.process.wait() == 0
    assert server.asked == [("/api/v1/auth/keys", None)] * 2 + [("/api/v1/chat/completions", f"Bearer {KEY}")]
    assert KEY not in dialogue.shown + pepe.home.config.read_text()
    assert [path.read_text().strip() for path in (pepe.home.root / "secrets").iterdir()] == [KEY]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["exec:touch ran", "${HOME}", None, "k" * 100_000], ids=lambda key: str(key)[:4])
def test_what_a_sign_in_returns_is_kept_only_if_it_is_a_key(pepe, at_terminal, key):
    with openrouter(key) as server:
        saved = {"models": {"openrouter": {"base_url": server.base_url, "model": "m", "api_key": KEY}}}
        pepe.configure(saved)
        dialogue = at_terminal(*sign_in_flags(server), "--sign-in")
        dialogue.expect("Code: ")
        dialogue.answer("", f"{code_from(dialogue.shown)}\n")
        dialogue.expect("its answer holds no key")
        dialogue.answer("Code: ", "\x04")
        assert dialogue.process.wait() == 2
    assert server.asked == [("/api/v1/auth/keys", None)]
    assert pepe.config == saved
    assert not (pepe.folder / "ran").exists()


@pytest.mark.parametrize("interrupt", [True, False])
def test_leaving_at_the_last_question_saves_nothing(pepe, at_terminal, interrupt):
    with ScriptedModel(["ready"]) as server:
        dialogue = at_terminal("--base-url", server.base_url, "--api-key", KEY, "--sandbox", "confined")
        dialogue.answer("Model [scripted]: ", "\n")
        dialogue.answer("[no]: ", "\n")
        dialogue.answer("[yes]: ", "" if interrupt else "\x04")
        if interrupt:
            dialogue.process.send_signal(signal.SIGINT)
        assert dialogue.process.wait() == (130 if interrupt else 2)
    assert {path.name for path in pepe.home.root.glob("*")} <= {"data"}  # the test call is metered
