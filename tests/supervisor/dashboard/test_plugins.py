import pytest
from playwright.async_api import expect

from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.settings import Change, configure
from support.dashboard import HOSTILE

pytestmark = pytest.mark.anyio

KEY = 'secrets.KEY = { hosts = ["a.test"], header = "Key" }'
ASKS = ('hosts = ["a.test"]', KEY, "model = true")
N = "setting_" + b"n".hex()
SECRET = "secret_" + b"KEY".hex()


def install(rig, *asks, body="pass", **grants):
    header = "".join(f"# {line}\n" for line in ("/// script", "[tool.pepe]", *asks, "///"))
    rig.plugin("p", f"{header}def say():\n    {HOSTILE!r}\n    {body}\ntools = [say]\n")
    rig.grant("p", **grants)


def entry(rig, project=None):
    config = rig.services.file.current()
    return config.plugin("p", config.project(project) if project else None)


def in_acme(rig):
    rig.configure(projects={"acme": {}})
    return f"plugins/p?project={rig.services.file.current().project('acme').id}"


def meanwhile(rig, **change):
    configure(rig.services.file, "p", None, Change(**change))


async def test_the_list_has_offers_states_uses_and_servers(rig, panel):
    assert "pepe plugin install SOURCE" in (await panel.open("plugins")).text
    install(rig, *ASKS)
    rig.plugin("broken", f"raise ValueError({HOSTILE!r})")
    rig.configure(mcp={"docs": {"command": "docs-server", "args": ["--key", "abc"], "grants": {"sockets": True}}})
    rig.agent(tools=["say", "mcp__docs__*"])
    page = await panel.open("plugins")
    assert "p 1 tool ok 3 not granted Agent assistant" in page.text
    assert "broken failing does not load" in page.text
    assert HOSTILE in page.text
    assert "docs no tools heard yet Agent assistant" in page.text
    assert "reach the whole network" in (await panel.open("plugins/mcp.docs")).text
    for path in ("nobody", "mcp.nobody", "nobody/log", "..%2Fconfig/log", "p?project=nobody"):
        assert (await panel.open(f"plugins/{path}")).status == 404


@pytest.mark.slow
async def test_what_is_ticked_is_granted_in_its_place_and_revoked_everywhere(rig, panel):
    install(rig, *ASKS)
    path = in_acme(rig)
    page = await panel.open("plugins/p")
    assert "use the secret KEY in the header Key of requests to a.test" in page.text
    assert "nothing was ticked" in (await panel.submit(page, "grant", grant=[])).text
    await panel.submit(page, "grant", grant=page.forms["grant"][1]["grant"][0])
    await panel.submit(await panel.open(path), "grant")
    assert written(entry(rig).grants) == {"hosts": ["a.test"]}
    assert written(entry(rig, "acme").grants).keys() == {"hosts", "secrets", "model"}
    page = await panel.open("plugins/p")
    (host,) = [key for key in page.forms if key.startswith("revoke-")]
    await panel.submit(page, host)
    assert (written(entry(rig).grants), written(entry(rig, "acme").grants).keys()) == ({}, {"secrets", "model"})
    assert "had no such grant" in (await panel.submit(page, host)).text
    assert entry(rig, "acme").grants.model
    await panel.submit(page, "p/revoke")
    assert written(entry(rig, "acme").grants) == {}


@pytest.mark.parametrize("accepted", [True, False])
@pytest.mark.parametrize("asks", [ASKS, (*ASKS, "sockets = true"), ('hosts = ["b.test"]',)])
async def test_nothing_is_granted_to_code_that_changed_since_it_was_shown(rig, panel, asks, accepted):
    install(rig, *ASKS)
    page, record = await panel.open("plugins/p"), entry(rig).installed.model_dump()
    install(rig, *asks, body="return 1")
    if not accepted:
        rig.configure(plugins={"p": {"installed": record}})
    page = await panel.submit(page, "grant")
    assert "has changed" in page.text
    assert ("grant" in page.forms) == accepted
    assert written(entry(rig).grants) == {}


async def test_a_grant_that_was_revoked_meanwhile_is_not_given_back(rig, panel):
    install(rig, *ASKS, model=True)
    page = await panel.open("plugins/p")
    rig.grant("p")
    await panel.submit(page, "grant")
    assert written(entry(rig).grants).keys() == {"hosts", "secrets"}


async def test_a_host_that_a_wildcard_still_covers_is_reported(rig, panel):
    install(rig, hosts=["x.a.test", "*.a.test"])
    page = await panel.open("plugins/p")
    first = next(key for key in page.forms if key.startswith("revoke-"))
    assert "can still reach x.a.test, through *.a.test" in (await panel.submit(page, first)).text


async def test_settings_keep_their_types_and_a_project_inherits(rig, panel):
    install(rig)
    kept = {"text": "3", "empty": "", "lines": "a\nb", HOSTILE: [None]}
    rig.configure(plugins={"p": {"settings": {"n": 3, **kept}, "trusted_output": True}})
    path, before = in_acme(rig), rig.home.config.read_bytes()
    for place in ("plugins/p", path):
        assert "Nothing was changed." in (await panel.submit(await panel.open(place), "settings")).text
    assert rig.home.config.read_bytes() == before
    page = await panel.submit(await panel.open(path), "settings", trust="no", key="new", value="null", **{N: "4"})
    assert (entry(rig, "acme").settings, entry(rig, "acme").trusted_output) == ({"n": 4, "new": None, **kept}, False)
    await panel.submit(page, "settings", trust="", **{N: ""})
    assert (entry(rig, "acme").settings["n"], entry(rig, "acme").trusted_output) == (3, True)
    page = await panel.submit(await panel.open("plugins/p"), "settings", key="n", value="5")
    assert (page.status, page.value("settings", "value")) == (422, "5")
    assert "already" in page.error("key")


async def test_settings_changed_meanwhile_are_not_overwritten(rig, panel):
    install(rig)
    meanwhile(rig, settings={"n": 1, "other": 1})
    page = await panel.open("plugins/p")
    meanwhile(rig, settings={"other": 2})
    page = await panel.submit(page, "settings", **{N: "2"})
    assert entry(rig).settings == {"n": 2, "other": 2}
    meanwhile(rig, settings={"n": 7})
    assert "changed meanwhile to “7”" in (await panel.submit(page, "settings", **{N: "3"})).error(N)
    meanwhile(rig, unset=["n"])
    assert "changed meanwhile to nothing" in (await panel.submit(page, "settings", **{N: "3"})).error(N)
    (rig.home.plugins / "p.py").unlink()
    assert (await panel.submit(page, "settings", trust="yes")).status == 404
    assert (entry(rig).settings, entry(rig).trusted_output) == ({"other": 2}, False)


async def test_a_secret_goes_to_a_file_and_never_to_a_page(rig, panel):
    install(rig, *ASKS)
    stale = await panel.open("plugins/p")
    wrong = await panel.submit(stale, SECRET, secret="$HUNTER_TWO")
    assert "with braces" in wrong.error("secret")
    assert "HUNTER_TWO" not in wrong.html
    assert "empty" in (await panel.submit(stale, SECRET)).error("secret")
    bound = await panel.submit(stale, SECRET, secret="hunter2-hunter2")
    assert "KEY is bound but not granted." in bound.text
    late = await panel.submit(stale, SECRET, secret="hunter3-hunter3")
    assert "changed meanwhile" in late.error("secret")
    assert [path.read_text() for path in rig.home.secrets.glob("plugin.*")] == ["hunter2-hunter2\n"]
    assert "hunter" not in bound.html + late.html + rig.home.config.read_text()
    page = await panel.submit(bound, SECRET, secret="${SOME_KEY}")
    assert "changed meanwhile" in (await panel.submit(bound, "KEY/remove")).text
    assert entry(rig).secrets == {"KEY": "${SOME_KEY}"}
    await panel.submit(page, "KEY/remove")
    assert (entry(rig).secrets, list(rig.home.secrets.glob("plugin.*"))) == ({}, [])


async def test_the_log_is_paged_from_its_end_and_masked(rig, panel):
    install(rig, *ASKS)
    path = rig.home.plugin_log("p")
    rig.home.make(path.parent)
    path.with_suffix(".log.1").write_text("".join(f"line {number}.\n" for number in range(250)))
    path.write_text(f"{HOSTILE} hunter2-hunter2\n")
    meanwhile(rig, values={"KEY": "hunter2-hunter2"}, settings={"n": "key hunter2-hunter2"})
    page = await panel.open("plugins/p/log")
    assert f"line 249. {HOSTILE} [secret]" in page.text
    assert ("line 51." in page.text, "line 50." in page.text) == (True, False)
    assert "line 49. line 50." in (await panel.open("plugins/p/log?page=2")).text
    page = await panel.open("plugins/p")
    assert page.value("settings", N) == "key [secret]"
    assert "not shown" in (await panel.submit(page, "settings", **{N: "other [secret]"})).error(N)


@pytest.mark.slow
async def test_a_crash_appears_on_the_open_page(rig, tab):
    install(rig, body="import os; os._exit(3)")
    rig.script()
    rig.agent(tools=["say"], auto_approve=["say"])
    await tab.goto("plugins/p")
    await expect(tab.locator("#failures")).to_contain_text("None on record")
    await rig.tool("say")
    await expect(tab.locator("#failures")).to_contain_text("crash tool:say in default")
