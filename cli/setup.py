"""`pepe setup`: a tested model connection, a sandbox and the owner agent, by questions or by flags."""

import getpass
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.model import ApiKey, BaseUrl, ContextWindow, ModelId, key_given
from pepe.cli.options import config_file
from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.text import one_line
from pepe.sandbox.command import Backend, Settings
from pepe.supervisor.config import connections
from pepe.supervisor.config.choices import set_sandbox
from pepe.supervisor.config.parse import validate
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Config, Connection, Scope
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.models.providers import PROVIDERS, Provider

_CUSTOM = "custom"
_SHOWN_MODELS = 30
_SANDBOXES = {
    "docker": "a container for each agent",
    "confined": "this machine's programs, held to the working folder by the kernel",
    "host": "no sandbox at all",
}


def command(
    provider: Annotated[str | None, typer.Option(metavar="NAME", help=f"{', '.join(PROVIDERS)} or {_CUSTOM}.")] = None,
    base_url: BaseUrl = None,
    api_key: ApiKey = None,
    sign_in: Annotated[
        bool, typer.Option("--sign-in", help="Get the key by signing in with a browser. For openrouter.")
    ] = False,
    model: ModelId = None,
    context_window: ContextWindow = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="What to call the connection.")] = None,
    sandbox: Annotated[
        str | None, typer.Option(metavar="BACKEND", help="docker, confined, host, or auto for the best one here.")
    ] = None,
    network: Annotated[str | None, typer.Option(metavar="on|off|NAME", help="The network for commands.")] = None,
    owner: Annotated[
        bool, typer.Option("--owner/--no-owner", help="Make the owner agent, if there is no agent yet.")
    ] = True,
    trust_untrusted_content: Annotated[
        bool | None,
        typer.Option(
            "--trust-untrusted-content/--no-trust-untrusted-content",
            help="Whether the owner agent acts without a yes even after reading outside content. Default: no.",
        ),
    ] = None,
) -> None:
    """Connect a model, choose a sandbox and make the owner agent. Asks for whatever the flags leave open."""
    file = config_file()
    config, secrets = file.current(), Secrets(file.home)
    secrets.learn_from(config)
    backend = sandbox and _known("sandbox", sandbox, [*_SANDBOXES, "auto"])
    reach = None if network is None else _network(config, network)
    chosen = _known("provider", provider, [*PROVIDERS, _CUSTOM]) if provider else _CUSTOM if base_url else _provider()
    preset = PROVIDERS.get(chosen, Provider(""))
    if sign_in:
        _check_sign_in(chosen, preset, api_key)
    fields: dict[str, Any] = {"base_url": base_url or preset.base_url or _ask("Base URL", "--base-url")}
    name = name or chosen
    draft = connections.preview(config, name, {**fields, "model": "-"})  # a bad name or URL fails before a key is typed
    if api_key is not None:
        fields["api_key"] = key_given(api_key)
    else:
        key = None if sign_in else _key(chosen, preset, _saved_key(config, draft))
        fields["api_key"] = key or (_signed_in(draft, secrets) if preset.signs_in else None)
    fields |= _model(connections.preview(config, name, {**fields, "model": "-"}), secrets, model)
    if context_window:
        fields["context_window"] = context_window
    _test(connections.preview(config, name, fields), secrets)
    settings = _sandbox(config.sandbox(Scope()), backend, reach)
    owner = owner and not config.agents
    trusting = _trusting(owner, trust_untrusted_content)
    connection, _ = connections.save_connection(file, name, fields, default=True)
    set_sandbox(file, {"backend": settings.backend.value, "network": settings.network})
    terminal.answer(f"Saved to {file.home.config}: {connection.name} ({connection.entry.model}) is the default model.")
    if owner:
        _make_owner(trusting)
    terminal.answer('Next: pepe run "What is in this folder?"')


def _trusting(owner: bool, flag: bool | None) -> bool:
    if not owner and flag is not None:
        terminal.warn("No owner agent is made, so no agent's trust_untrusted_content changes. See `pepe agent set`.")
    if not owner or flag is not None or not _attended():
        return bool(flag)
    terminal.say("Your own agent will use every tool without asking. A web page that it reads could try to steer it.")
    return not _agrees("Should it still stop for a yes after reading outside content?", True)


def _make_owner(trusting: bool) -> None:
    from pepe.cli.running import supervised
    from pepe.supervisor.agents import add_owner

    saved = supervised(lambda services: add_owner(services, stops_after_outside_content=not trusting))
    for warning in saved.warnings:
        terminal.warn(warning)
    asks = "never asks" if trusting else "asks only after reading outside content"
    terminal.answer(f"The owner agent is {saved.agent.handle}: it has every tool, manages the others, and {asks}.")


def _provider() -> str:
    described = {name: preset.base_url for name, preset in PROVIDERS.items()}
    return _choose("Provider", "--provider or --base-url", {**described, _CUSTOM: "any other Chat Completions server"})


def _saved_key(config: Config, draft: Connection) -> str | None:
    """The key from an earlier setup, unless it was for another address."""
    saved = next((item.entry for item in config.connections if item.key and item.name == draft.name), None)
    return saved.api_key if saved and saved.base_url == draft.entry.base_url else None


def _key(provider: str, preset: Provider, saved: str | None) -> str | None:
    variable = preset.key_variable
    usual = saved or preset.usual_key()
    if not variable and (provider != _CUSTOM or not _attended()):
        return saved
    if not _attended():
        return usual or _ask("API key", f"--api-key, or set {variable}")
    terminal.say("Paste the key, to keep it in a private file, or type a reference: ${VAR}, file:PATH or exec:COMMAND.")
    fallback = "the saved one" if saved else usual or (None if variable else "none")
    enter = f"; Enter for {fallback}" if fallback else "; Enter to sign in" if preset.signs_in else ""
    while True:
        try:
            key = getpass.getpass(f"API key (hidden{enter}): ", sys.stderr).strip() or usual
        except EOFError:
            raise _no_answer() from None
        if key or not variable or preset.signs_in:
            return key


def _check_sign_in(provider: str, preset: Provider, api_key: str | None) -> None:
    if api_key is not None:
        raise UsageError("Give --sign-in or --api-key, not both.")
    if not preset.signs_in:
        offering = " or ".join(name for name, item in PROVIDERS.items() if item.signs_in)
        raise UsageError(f"Pepe can sign in only to {offering}, not to {provider}. Give its key with --api-key.")
    if not _attended():
        raise _missing("--api-key in place of --sign-in")


def _signed_in(connection: Connection, secrets: Secrets) -> str:
    from pepe.supervisor.models.sign_in import SignIn

    attempt = SignIn(connection, secrets)
    terminal.say(f"Open this page in any browser, sign in, and paste the code that it shows:\n  {attempt.page}")
    while True:
        try:
            return attempt.key_for(_ask("Code", "--api-key"))
        except ModelError as error:
            terminal.say(f"That gave no key: {error.reason.rstrip('.')}. Try again, with a new code if need be.")


def _model(connection: Connection, secrets: Secrets, model: str | None) -> dict[str, Any]:
    """The model, and its context window if the provider lists one."""
    from pepe.supervisor.models.trial import list_offered

    if not model and not _attended():
        raise _missing("--model")
    try:
        windows = {item.id: item.context_window for item in list_offered(connection, secrets)}
    except ModelError as error:
        windows = {}  # some servers list nothing and work all the same; the test decides
        if not model:
            terminal.warn(f"The provider's models cannot be listed: {error.reason}")
    model = model or _pick_model(list(windows))
    return {"model": model, "context_window": windows[model]} if windows.get(model) else {"model": model}


def _pick_model(offered: Sequence[str]) -> str:
    matching = offered
    while True:
        shown = matching[:_SHOWN_MODELS]
        _show(dict.fromkeys(shown, ""))
        if len(matching) > len(shown):
            terminal.say(f"  and {len(matching) - len(shown)} more; type part of a name to narrow the list")
        typed = _ask("Model", "--model", shown[0] if len(shown) == 1 else None)
        if picked := typed if typed in offered else _numbered(typed, shown):
            return picked
        matching = [name for name in offered if typed.lower() in name.lower()]
        if not matching and (not offered or _agrees(f"The provider does not list {typed}. Try it anyway?", False)):
            return typed
        matching = matching or offered


def _test(connection: Connection, secrets: Secrets) -> None:
    from pepe.supervisor.usage.trial import try_out

    terminal.say(f"Testing {connection.entry.model} ...")
    try:
        trial = try_out(config_file(), connection, secrets)
    except ModelError as error:
        raise PepeError(f"The test failed, so nothing was saved: {error.reason}\n{error.advice}".rstrip()) from None
    terminal.say(f"It answered in {trial.ms} ms: {one_line(trial.text, 80)}")


def _sandbox(settings: Settings, backend: str | None, network: bool | str | None) -> Settings:
    from pepe.sandbox.report import inspect

    settings = replace(settings, backend=Backend(backend or settings.backend))
    if settings.backend is Backend.AUTO:
        settings = replace(settings, backend=inspect(settings, attended=True).backend or Backend.AUTO)
    if not backend and _attended():
        choices = {**_SANDBOXES, settings.backend.value: _SANDBOXES.get(settings.backend, "as it is now")}
        picked = _choose("Sandbox for commands", "--sandbox", choices, settings.backend.value)
        settings = replace(settings, backend=Backend(picked))
    if network is None and _attended() and settings.backend not in (Backend.HOST, Backend.WRAPPER):
        allowed = _agrees("May commands use the network, to install packages for one?", bool(settings.network))
        network = allowed and (settings.network or True)
    if network is not None:
        settings = replace(settings, network=network)
    report = inspect(settings, attended=True)
    terminal.say(f"Sandbox: {report.summary}")
    for text in (*report.problems, *report.warnings):
        terminal.warn(text)
    return settings


def _network(config: Config, option: str) -> bool | str | None:
    entry = validate({"sandbox": {"network": option}}, config.path).sandbox
    return entry.network if entry else None


def _known(kind: str, name: str, known: Sequence[str]) -> str:
    if name.lower() not in known:
        raise UsageError(f"There is no {kind} {name!r}.{suggest(name, known)} Choose from {', '.join(known)}.")
    return name.lower()


def _attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _missing(flag: str) -> UsageError:
    return UsageError(f"There is no terminal to ask on, so setup needs {flag}. Nothing was saved.")


def _no_answer() -> UsageError:
    return UsageError("Setup got no answer, and saved nothing.")


def _ask(question: str, flag: str, default: str | None = None) -> str:
    if not _attended():
        raise _missing(flag)
    while True:
        terminal.write(sys.stderr, f"{question} [{default}]: " if default else f"{question}: ")
        if not (line := sys.stdin.readline()):
            raise _no_answer()
        if typed := line.strip() or default:
            return typed


def _agrees(question: str, default: bool) -> bool:
    answers = {"y": True, "yes": True, "n": False, "no": False}
    while (typed := _ask(question, "a terminal", "yes" if default else "no").lower()) not in answers:
        terminal.say("Type yes or no.")
    return answers[typed]


def _choose(question: str, flag: str, choices: dict[str, str], default: str | None = None) -> str:
    if _attended():
        _show(choices)
    while True:
        typed = _ask(question, flag, default).lower()
        if picked := typed if typed in choices else _numbered(typed, list(choices)):
            return picked
        terminal.say(f"Type a name, or a number from 1 to {len(choices)}.{suggest(typed, choices)}")


def _show(choices: dict[str, str]) -> None:
    width = max(map(len, choices), default=0)
    for number, (name, description) in enumerate(choices.items(), 1):
        terminal.say(f"{number:4}  {name:{width}}  {description}".rstrip())


def _numbered(typed: str, choices: Sequence[str]) -> str | None:
    return {str(number): name for number, name in enumerate(choices, 1)}.get(typed)
