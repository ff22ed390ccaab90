"""A real server on loopback: in the test's process, or as the installed command.

The configs of `rig` and `scripted` run commands on the host, which ends open access, so clients need a token.
`served.client` sends TOKEN. Any other client takes `served.token` (as `api_key`, or in `?token=`) or `served.headers`.
Before `start_server`, add `api_tokens=TOKENS` to the config and send HEADERS, or choose a sandbox without a network.
"""

import sys

import httpx
import pytest

from pepe.supervisor.dashboard.app import routes
from pepe.supervisor.server.serving import listening, serving
from pepe.supervisor.tokens.ring import digest

TOKEN = "pepe_" + "Test" * 8
TOKENS = {"test": {"hash": digest(TOKEN)}}
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


class Served:
    token = TOKEN
    headers = HEADERS

    def __init__(self, site, client):
        self.site = site
        self.client = client
        self.url = site.urls[0]

    async def ask(self, text="go", *, headers=None, **fields):
        body = {"model": "assistant", "messages": [{"role": "user", "content": text}], **fields}
        return await self.client.post("/v1/chat/completions", json=body, headers=headers)


@pytest.fixture
async def served(rig):
    rig.configure(api_tokens=TOKENS)
    with listening("127.0.0.1", 0) as sockets:
        async with (
            serving(rig.services, sockets, routes()) as site,
            httpx.AsyncClient(
                base_url=site.urls[0], headers=HEADERS, trust_env=False, timeout=60, verify=False
            ) as client,
        ):
            yield Served(site, client)


def hurried(module, **seconds):
    """For `pepe.launch_with`: the installed command, with shorter waits in a module of the server."""
    code = f"import runpy, sys, pepe.supervisor.server.{module} as m; vars(m).update({seconds}); sys.argv.pop(0); "
    return [sys.executable, "-c", code + "runpy.run_path(sys.argv[0], run_name='__main__')"]


def start_server(pepe, *arguments, **options):
    """Returns the process and its URL."""
    process = pepe.start("serve", "--port", "0", *arguments, **options)
    line = process.stdout.readline()
    assert line.startswith("Listening on "), process.communicate()
    return process, line.split()[-1]
