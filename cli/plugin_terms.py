"""`pepe plugin grant`, `revoke` and `config`"""

import getpass
import json
import sys
from typing import Annotated, Any

import typer

from pepe.cli import plugin_grants as flags
from pepe.cli import terminal
from pepe.cli.arguments import PluginName
from pepe.cli.options import ForProject, config_file
from pepe.cli.plugin_consent import Yes, confirm, section
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.plugin_schema import Grants
from pepe.supervisor.config.secrets import is_reference
from pepe.supervisor.installing import granting
from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.settings import SECRET_CHARACTERS, Change, checked_secret, configure, setting_from
from pepe.supervisor.installing.standing import Standing, standing
from pepe.supervisor.installing.wording import UNCONFINED, in_words


def _default(flag: str) -> Any:
    return typer.Option(flag, help="Back to the default.")


def _repeated(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def grant(
    context: typer.Context,
    name: PluginName,
    project: ForProject = None,
    hosts: flags.Hosts = None,
    private_hosts: flags.PrivateHosts = None,
    plain_http_hosts: flags.PlainHttpHosts = None,
    secrets: flags.SecretNames = None,
    workspace: flags.Workspace = None,
    read_paths: flags.ReadPaths = None,
    model: flags.Model = False,
    sockets: flags.Sockets = False,
    exec: flags.Exec = False,
    memory_mb: flags.MemoryMb = None,
    disk_mb: flags.DiskMb = None,
    timeout_ms: flags.TimeoutMs = None,
    startup_ms: flags.StartupMs = None,
    max_workers: flags.MaxWorkers = None,
    keep_warm: flags.KeepWarm = False,
    allow_unconfined: flags.AllowUnconfined = False,
    yes: Yes = False,
) -> None:
    """Give a plugin more. With no grant named, offer all that it asks for and lacks."""
    file = config_file()
    now = _standing(file, name, project)
    more = flags.to_grant(context.params, now.manifest.asks.secrets)
    if not (written(more) or allow_unconfined):
        more = _offer(now, yes=yes)
    granting.grant(file, name, project, more, allow_unconfined=allow_unconfined, shown=now.sha256)
    _tell(now := _standing(file, name, project), project)
    if project is None and now.own_grants and written(more):
        terminal.say(f"These projects have grants of their own, and need --project: {', '.join(now.own_grants)}")


def _offer(now: Standing, *, yes: bool) -> Grants:
    if now.manifest_error:
        raise UsageError(now.manifest_error)
    if lines := section(f"{now.name} asks to:", in_words(now.not_granted), "+"):
        terminal.say("\n".join(lines))
        if not (yes or confirm("Grant that?", "Nothing was granted, as there is no terminal to ask on. Add --yes.")):
            raise UsageError("Nothing was granted.")
    return now.not_granted


def revoke(
    context: typer.Context,
    name: PluginName,
    project: ForProject = None,
    everything: Annotated[bool, typer.Option("--all", help="Every grant.")] = False,
    hosts: flags.Hosts = None,
    private_hosts: flags.PrivateHosts = None,
    plain_http_hosts: flags.PlainHttpHosts = None,
    secrets: flags.SecretNames = None,
    workspace: flags.Workspace = None,
    read_paths: flags.ReadPaths = None,
    model: flags.Model = False,
    sockets: flags.Sockets = False,
    exec: flags.Exec = False,
    memory_mb: Annotated[bool, _default("--memory-mb")] = False,
    disk_mb: Annotated[bool, _default("--disk-mb")] = False,
    timeout_ms: Annotated[bool, _default("--timeout-ms")] = False,
    startup_ms: Annotated[bool, _default("--startup-ms")] = False,
    max_workers: Annotated[bool, _default("--max-workers")] = False,
    keep_warm: flags.KeepWarm = False,
    allow_unconfined: flags.AllowUnconfined = False,
) -> None:
    """Take grants back, and end the workers that have them. Without --project, in every project."""
    file, less = config_file(), flags.to_revoke(context.params)
    if not (everything or written(less) or allow_unconfined):
        raise UsageError(f"Name what to revoke, or add --all. See `pepe plugin show {name}`.")
    if not granting.revoke(file, name, project, None if everything else less, allow_unconfined=allow_unconfined):
        terminal.warn(f"{name} had no such grant, so nothing was taken from it.")
    _tell(now := _standing(file, name, project), project)
    granting.check_out_of_reach(name, now.granted, less)


def _standing(file: ConfigFile, name: str, project: str | None) -> Standing:
    config = file.current()
    return standing(file.home, config, name, config.scope(None, project).project)


def _tell(now: Standing, project: str | None) -> None:
    who = f"In project {project}, {now.name}" if project else now.name
    lines = in_words(now.granted)
    if now.entry.allow_unconfined:
        lines.append(UNCONFINED)
    terminal.say("\n".join(section(f"{who} may:", lines)) or f"{who} has no grants.")


def config(
    name: PluginName,
    project: ForProject = None,
    settings: Annotated[list[str] | None, _repeated("--set", "KEY=VALUE", "A setting: JSON, or else text.")] = None,
    unset: Annotated[list[str] | None, _repeated("--unset", "KEY", "Remove a setting.")] = None,
    secrets: Annotated[
        list[str] | None,
        _repeated("--secret", "NAME=REFERENCE", "Bind a secret. A value, or - for standard input, goes to a file."),
    ] = None,
    unbind: Annotated[list[str] | None, _repeated("--unset-secret", "NAME", "Remove a binding.")] = None,
    trusted_output: Annotated[
        bool | None,
        typer.Option("--trusted-output/--no-trusted-output", help="Whether its text leaves a run untainted."),
    ] = None,
) -> None:
    """Change a plugin's settings, secrets and trust, and print them as they then are."""
    file, bound = config_file(), _pairs("--secret", "NAME=REFERENCE", secrets)
    _standing(file, name, project)
    change = Change(
        settings={key: setting_from(key, text) for key, text in _pairs("--set", "KEY=VALUE", settings).items()},
        unset=unset or (),
        references={key: text for key, text in bound.items() if is_reference(text)},
        values={key: _secret(key, text) for key, text in bound.items() if not is_reference(text)},
        unbind=unbind or (),
        trusted_output=trusted_output,
    )
    if change != Change():
        configure(file, name, project, change)
    now = _standing(file, name, project)
    terminal.answer("\n".join(configuration(now)))
    for secret in (secret for secret in bound if secret not in now.granted.secrets):
        scope = f" --project {project}" if project else ""
        terminal.warn(f"{secret} is bound but not granted: pepe plugin grant {name} --secret {secret}{scope}")


def configuration(now: Standing) -> list[str]:
    settings = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in now.entry.settings.items()]
    secrets = [f"{name}: {'bound' if bound else 'not bound'}" for name, bound in now.secrets.items()]
    trust = "Its output is trusted." if now.entry.trusted_output else "Its output taints a run."
    return [*section("Settings:", settings), *section("Secrets:", secrets), trust]


def _pairs(flag: str, form: str, given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or ()]
    if not all(key and equals for key, equals, _ in pairs):
        raise UsageError(f"Write {flag} {form}.")
    return {key: value for key, _, value in pairs}


def _secret(name: str, text: str) -> str:
    if text == "-":
        text = getpass.getpass(f"{name}: ") if sys.stdin.isatty() else sys.stdin.read(SECRET_CHARACTERS + 1)
    return checked_secret(text)
