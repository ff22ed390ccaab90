import asyncio
import os

import pytest

from pepe.protocol.errors import ConfigError, UsageError
from pepe.supervisor.config import file as config_file
from pepe.supervisor.config.plugin_schema import Grants
from pepe.supervisor.installing import granting, shelf
from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.install import update
from pepe.supervisor.installing.settings import Change, configure
from pepe.supervisor.installing.standing import standing
from pepe.supervisor.installing.undoing import remove, rollback
from pepe.supervisor.plugins import source

pytestmark = pytest.mark.anyio


async def test_what_is_accepted_holds_in_a_worker_until_it_is_revoked(author, rig):
    path = author.write("ctx.workspace.name", 'workspace = "read"\nread_paths = ["/etc"]')
    await author.install(path)
    assert author.entry() == {
        "installed": {"source": str(path), "sha256": source.digest(str(path))},
        "grants": {"workspace": "read"},
    }
    assert await author.says() == "assistant"
    granting.revoke(rig.services.file, "p", None, None)
    await rig.tool("say")
    assert "pepe plugin grant p --workspace read" in rig.results[-1]


async def test_a_refusal_runs_and_changes_nothing(author, rig):
    before = author.snapshot()
    with pytest.raises(UsageError, match="nothing has changed"):
        await author.install(author.write(asks="model = true", top="print('ran')"), yes=False)
    assert author.snapshot() == before
    assert not rig.home.plugin_data("p").exists()


async def test_a_plugin_that_asks_for_nothing_needs_no_yes_and_is_loaded_confined(author, tmp_path):
    attempt = f"try: open({str(tmp_path / 'mark')!r}, 'w')\nexcept PermissionError: pass"
    done = await author.install(author.write(top=attempt), yes=False)
    assert [tool.name for tool in done.listing.offers.tools] == ["say"]
    assert not author.asked
    assert not (tmp_path / "mark").exists()


async def test_a_load_error_cannot_forge_a_line(author):
    with pytest.raises(UsageError, match="does not load") as caught:
        await author.install(author.write(top="raise ValueError('x\\nInstalled p.')"))
    assert all(line.startswith("  | ") for line in str(caught.value).splitlines()[1:])


async def test_an_update_offers_only_what_is_new_and_a_rollback_undoes_it(author, rig):
    await author.install(author.write("'v1'", 'hosts = ["old.test", "revoked.test", "later.test"]'))
    granting.revoke(rig.services.file, "p", None, Grants(hosts=["revoked.test"]))
    author.write("'v2'", 'hosts = ["revoked.test", "later.test", "new.test"]')
    await author.update()
    assert [proposal.widens for proposal in author.asked] == [False, True]
    assert written(author.asked[1].new) == {"hosts": ["new.test"]}
    assert (await author.says(), author.entry()["grants"]) == ("v2", {"hosts": ["later.test", "new.test"]})

    granting.revoke(rig.services.file, "p", None, Grants(hosts=["later.test"]))
    await rollback(rig.services, "p")
    assert (await author.says(), author.entry()["grants"]) == ("v1", {"hosts": ["old.test"]})
    assert standing(rig.home, rig.services.file.current(), "p").withheld is None
    with pytest.raises(UsageError, match="no previous version"):
        await rollback(rig.services, "p")


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_rollback_brings_back_no_revoked_grant(author, rig, by_hand):
    await author.install(author.write("'v1'", "model = true\nexec = true"))
    author.write("'v2'", "model = true")
    await author.update()
    if by_hand:
        with rig.services.file.edit() as draft:
            draft.section("plugins", "p")["grants"] = {}
    else:
        granting.revoke(rig.services.file, "p", None, None)
    await rollback(rig.services, "p")
    assert author.entry().get("grants") == ({"exec": True} if by_hand else None)


async def test_a_grant_revoked_while_the_question_is_open_stays_revoked(author, rig):
    await author.install(author.write("'v1'", "model = true"))
    author.write("'v2'", "model = true")
    await update(rig.services, "p", consent=lambda proposal: granting.revoke(rig.services.file, "p", None, None))
    assert "grants" not in author.entry()


async def test_editing_the_installed_manifest_does_not_hide_what_is_new(author, rig):
    await author.install(author.write())
    installed = rig.home.plugins / "p.py"
    installed.write_text(author.code(asks="sockets = true"))
    with pytest.raises(UsageError, match="its code has changed"):
        granting.grant(rig.services.file, "p", None, Grants(model=True))
    await author.install(installed)
    assert author.asked[0].widens
    assert author.entry()["installed"]["source"] == str(author.folder / "p.py")


async def test_a_broken_version_a_wrong_hash_and_a_dry_run_change_nothing(author):
    await author.install(author.write())
    before = author.snapshot()
    author.write(top="import nowhere")
    with pytest.raises(UsageError, match="The installed version stays"):
        await author.update()
    path = author.write("'v2'", "exec = true")
    with pytest.raises(UsageError, match=f"its SHA-256 is {source.digest(str(path))}"):
        await author.update(sha256="")
    assert (await author.update(dry_run=True, sha256=source.digest(str(path)).upper())).proposal.widens
    assert author.snapshot() == before


async def test_an_update_with_nothing_new_keeps_the_previous_version(author):
    await author.install(author.write("'v1'", "model = true"))
    author.write("'v2'", "model = true")
    await author.update()
    before = author.snapshot()
    assert (await author.update(yes=False)).unchanged
    assert author.snapshot() == before


@pytest.mark.parametrize("exchanges", [True, False])
async def test_a_config_that_cannot_be_written_undoes_the_swap(author, monkeypatch, exchanges):
    for version in ("1", "2"):
        await author.install(author.write(version, at="p/plugin.py"))
    before = author.snapshot()

    def full(path, data):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(config_file, "replace_file", full)
    if not exchanges:
        monkeypatch.setattr(shelf, "exchange", lambda one, other: False)
    with pytest.raises(ConfigError, match="No space"):
        await author.install(author.write("3", at="p/plugin.py"))
    with pytest.raises(ConfigError, match="No space"):
        await rollback(author.rig.services, "p")
    assert author.snapshot() == before


async def test_installs_at_once_take_turns_and_sweep_what_a_killed_one_left(author, rig):
    rig.home.make(rig.home.plugins / ".install-dead" / "new")
    done = await asyncio.gather(
        *(author.install(author.write(at=f"{name}.py")) for name in "ab"), return_exceptions=True
    )
    assert "belongs to the plugin a" in str(done[1])
    assert os.listdir(rig.home.plugins) == ["a.py"]


async def test_a_namesake_inherits_only_with_consent_and_never_the_right_to_run_unconfined(author, rig):
    rig.agent(observers=["p"])
    await author.install(author.write(asks="secrets.K.header = 'Key'"), allow_unconfined=True)
    configure(rig.services.file, "p", "default", Change(values={"K": "hunter2"}, trusted_output=True))
    (rig.data_dir("p") / "notes").write_text("private")
    other, before = author.write(at="elsewhere/p.py"), author.snapshot()
    with pytest.raises(UsageError, match="nothing has changed"):
        await author.install(other, yes=False)
    assert author.asked[-1].widens
    assert author.asked[-1].inherits == (
        "grants",
        "secrets",
        "trusted_output",
        "its place as a hook or observer",
        "data",
    )
    assert author.snapshot() == before
    await author.install(other)
    assert "allow_unconfined" not in author.entry()
    with pytest.raises(UsageError, match="came from another source"):
        await rollback(rig.services, "p")


async def test_remove_leaves_nothing_for_a_namesake_but_data_that_was_kept(author, rig):
    for version in ("1", "2"):
        await author.install(author.write(version, "secrets.K.header = 'Key'"))
    configure(rig.services.file, "p", "default", Change(values={"K": "hunter2"}))
    (rig.data_dir("p") / "notes").write_text("private")
    await remove(rig.services, "p", keep_data=True)
    assert [*rig.home.plugins.rglob("p.py"), *rig.home.secrets.iterdir()] == []
    assert '"p"' not in rig.home.config.read_text()
    await author.install(author.write(at="elsewhere/p.py"))
    assert author.asked[-1].inherits == ("data",)


async def test_projects_have_their_own_grants_and_a_revoke_reaches_them(author, rig):
    rig.configure(projects={"acme": {}})
    await author.install(author.write(asks="model = true"))
    file = rig.services.file

    def held():
        config = file.current()
        return [written(config.plugin("p", config.project(name)).grants) for name in ("default", "acme")]

    granting.grant(file, "p", "acme", Grants(exec=True))
    assert held() == [{"model": True}, {"model": True, "exec": True}]
    granting.revoke(file, "p", None, Grants(model=True))
    assert held() == [{}, {"exec": True}]
    granting.grant(file, "p", None, Grants(sockets=True))
    granting.revoke(file, "p", "acme", None)
    assert held() == [{"sockets": True}, {}]
    for path in (rig.home.root.parent, rig.home.plugins):
        with pytest.raises(UsageError, match="Pepe's home"):
            granting.grant(file, "p", None, Grants(read_paths=[str(path)]))


async def test_a_new_value_for_a_secret_reaches_a_plugin_that_holds_the_old_one(author, rig):
    await author.install(author.write("ctx.secret('K')", "sockets = true\nsecrets.K = {}"))
    for value in ("old", "new"):
        configure(rig.services.file, "p", None, Change(values={"K": value}))
        assert await author.says() == value
    assert len(os.listdir(rig.home.secrets)) == 1
