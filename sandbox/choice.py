"""What `auto` settles for when no Docker engine answers."""

from pepe.sandbox import confined
from pepe.sandbox.command import SandboxError, Settings
from pepe.sandbox.docker.engine import NoEngine


def settle_for_confined(absent: NoEngine, settings: Settings, *, attended: bool) -> str:
    """The notice for the operator. Raises SandboxError where a weaker sandbox would go unnoticed, or cannot work."""
    if reason := confined.obstacle(settings):
        raise SandboxError(f"{absent.reason}, and `confined` cannot stand in: {reason}. {absent.remedy}.")
    choose = "`pepe sandbox set --backend confined`"
    if not attended:
        raise SandboxError(f"{absent.reason}. {absent.remedy}, or accept kernel confinement with {choose}.")
    return f"{absent.reason}, so commands run on this machine under kernel confinement. To keep that choice: {choose}."
