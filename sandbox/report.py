"""What is really in force for a command, found out without running or pulling anything."""

from contextlib import closing
from dataclasses import dataclass

from pepe.sandbox.command import Backend, SandboxError, Settings

_UNBOUND = "so the settings for network and limits have no effect."


@dataclass(frozen=True)
class Report:
    """`backend` is None when no command can run. `image_present` is None unless a Docker engine was asked."""

    backend: Backend | None
    summary: str
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    image_present: bool | None = None


def inspect(settings: Settings, *, attended: bool) -> Report:
    """Blocks while it asks the engine."""
    try:
        if settings.backend is Backend.HOST:
            warning = f"Commands run with all your rights and can read your secrets, {_UNBOUND}"
            return Report(Backend.HOST, "host: no sandbox", warnings=(warning,))
        if settings.backend is Backend.WRAPPER:
            return _wrapper(settings)
        if settings.backend is Backend.CONFINED:
            return _confined(settings)
        return _docker_or_less(settings, attended)
    except SandboxError as error:
        return Report(None, "none: no command can run", (str(error),))


def _wrapper(settings: Settings) -> Report:
    from pepe.sandbox.local import find_wrapper

    warning = f"Only the wrapper stands between a command and this machine, {_UNBOUND}"
    return Report(Backend.WRAPPER, f"wrapper: {find_wrapper(settings)}", warnings=(warning,))


def _confined(settings: Settings, *warnings: str) -> Report:
    from pepe.sandbox import confined
    from pepe.sandbox.confinement import landlock

    confined.check(settings)
    summary = f"confined: Landlock {landlock.abi()} and seccomp, {_network(settings)}"
    return Report(Backend.CONFINED, summary, warnings=warnings)


def _docker_or_less(settings: Settings, attended: bool) -> Report:
    from pepe.sandbox.choice import settle_for_confined
    from pepe.sandbox.docker.engine import Engine, NoEngine

    try:
        engine = Engine()
    except NoEngine as absent:
        if settings.backend is not Backend.AUTO:
            raise
        return _confined(settings, settle_for_confined(absent, settings, attended=attended))
    problems, warnings = [], [engine.facts.warning] if engine.facts.warning else []
    with closing(engine):
        if not (present := engine.has_image(settings.image)):
            warnings.append(f"The first command will pull the image. To do that now: `docker pull {settings.image}`.")
        if isinstance(settings.network, str) and not engine.has_network(settings.network):
            name = settings.network
            problems.append(f"Docker has no network {name!r}. Make it with `docker network create {name}`.")
    if settings.network == "host":
        warnings.append("On the network `host`, commands reach every service on this machine's loopback.")
    kind = "rootless engine" if engine.facts.rootless else "engine"
    summary = f"docker: {settings.image}, {_network(settings)}, {kind} {engine.facts.version} at {engine.address}"
    return Report(None if problems else Backend.DOCKER, summary, tuple(problems), tuple(warnings), present)


def _network(settings: Settings) -> str:
    if isinstance(settings.network, str):
        return f"network {settings.network}"
    return "network on" if settings.network else "no network"
