"""What a supervisor that stays up must not keep for good."""

import pytest

from pepe.supervisor.config import secrets
from pepe.supervisor.slots import memory
from support.waiting import until

pytestmark = pytest.mark.anyio


async def test_a_worker_is_given_what_a_secrets_command_prints_now(rig, monkeypatch):
    monkeypatch.setattr(secrets, "_EXEC_CACHE_SECONDS", 0)
    rig.plugin("keyed", 'def key(ctx) -> str:\n    "The key."\n    return ctx.secret("KEY")[::-1]\ntools = [key]\n')
    rig.grant("keyed", sockets=True, hosts=["127.0.0.1"], secrets={"KEY": {"hosts": ["127.0.0.1"]}})
    vault = rig.home.root / "vault"
    rig.configure(plugins={"keyed": {"secrets": {"KEY": f"exec:cat {vault}"}}})
    rig.agent(tools=["key"])

    for value in ("the-first-key", "the-second-key"):
        vault.write_text(value)
        assert value[::-1] in (await rig.tool("key")).output


async def test_a_failed_index_is_tried_again_though_no_file_changed(rig, monkeypatch):
    monkeypatch.setattr(memory, "_RETRY_SECONDS", 0)
    code = """
        slot = "memory"
        def search(agent_name, query, opts):
            return []
        def index(agent_name, ctx):
            if not (ctx.data_dir / "failed").exists():
                (ctx.data_dir / "failed").touch()
                raise OSError("the service is down")
            (ctx.data_dir / "indexed").touch()
    """
    rig.plugin("flaky", code, pin="memory")
    rig.script("a", "b")

    await rig.run()
    await until(lambda: (rig.data_dir("flaky") / "failed").exists() and not rig.services.index_attempts)
    await rig.run()

    await until((rig.data_dir("flaky") / "indexed").exists)
