"""What the routes of one server share."""

import asyncio
from dataclasses import dataclass, field

from starlette.requests import HTTPConnection

from pepe.supervisor.server.admission import Turns
from pepe.supervisor.server.bodies import Bodies
from pepe.supervisor.slots.services import Services


@dataclass(frozen=True, eq=False)
class Site:
    """`addresses` are the hosts and ports that it listens on. `closing` is set once the last turn has ended."""

    services: Services
    addresses: tuple[tuple[str, int], ...]
    turns: Turns = field(default_factory=Turns)
    bodies: Bodies = field(default_factory=Bodies)
    closing: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def urls(self) -> list[str]:
        return [f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}" for host, port in self.addresses]


def site_of(connection: HTTPConnection) -> Site:
    site: Site = connection.app.state.site
    return site
