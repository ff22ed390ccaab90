import asyncio
import json

import pytest

from pepe.supervisor.config import connections
from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.models.providers import PROVIDERS

pytestmark = pytest.mark.anyio

KEY = "sk-very-secret-value"


@pytest.fixture(autouse=True)
def two_connections(rig, served):
    rig.script("ready")
    rig.script(name="spare")


def written(rig, name="main"):
    return json.loads(rig.home.config.read_text())["models"].get(name)


async def save(panel, **typed):
    return await panel.submit(await panel.open("models?name=main"), "settings", **typed)


async def test_every_field_of_the_schema_is_written(rig, panel):
    same = {"base_url": f"{rig.model.base_url}/x", "model": "m", "api_key": "${K}", "max_tokens_field": "max_tokens"}
    same |= {"stream_usage": False, "require_redaction": True}
    numbers = {"context_window": 9000, "max_tokens": 5, "temperature": 0.5}
    numbers |= {"input_price": 0, "output_price": 2.5, "cached_input_price": 0.1}
    page = await save(
        panel,
        **same,
        **{key: str(value) for key, value in numbers.items()},
        fallbacks="spare",
        timeout_ms="1m",
        idle_timeout_ms="5s",
        overflow_phrases="too long, sorry\r\nfull",
        header_name="X-Title",
        header_value="Pepe",
    )
    assert written(rig) == {
        **same,
        **numbers,
        "fallbacks": ["spare"],
        "timeout_ms": 60_000,
        "idle_timeout_ms": 5000,
        "overflow_phrases": ["too long, sorry", "full"],
        "headers": {"X-Title": "Pepe"},
    }
    assert {*written(rig), "api"} == ModelEntry.model_fields.keys()
    assert page.value("settings", "api") == "openai-completions"
    assert "Nothing was changed." in (await panel.submit(page, "settings")).text


async def test_secrets_go_to_files_and_never_into_a_page(rig, panel):
    typed = {"api_key": KEY, "header_name": "X-Api-Key", "header_value": f"{KEY}-2"}
    page = await save(panel, **typed, temperature="9", base_url=f"{rig.model.base_url}?key={KEY}")
    assert list(page.errors) == ["temperature"]
    assert page.value("settings", "temperature") == "9"
    assert KEY not in page.html
    assert KEY not in (await save(panel, **typed)).html + rig.home.config.read_text()
    assert sorted(path.read_text() for path in rig.home.secrets.iterdir()) == [f"{KEY}\n", f"{KEY}-2\n"]
    assert "Nothing was changed." in (await save(panel)).text
    await save(panel, no_key=True, dropped_headers=["X-Api-Key"])
    assert written(rig).keys() == {"base_url", "model"}
    assert list(rig.home.secrets.iterdir()) == []
    address = rig.model.base_url.replace("//", f"//me:{KEY}@")
    rig.configure(models={"main": {"base_url": address, "api_key": KEY, "headers": {"Authorization": KEY}}})
    assert KEY not in (await save(panel, model="other")).html + (await panel.open("models")).html
    assert (written(rig)["base_url"], written(rig)["model"]) == (address, "other")


async def test_a_change_made_meanwhile_is_reported_or_survives_and_a_removal_holds(rig, panel):
    page = await panel.open("models?name=spare")
    rig.configure(models={"spare": {"model": "theirs", "api_key": KEY}})
    refused = await panel.submit(page, "settings", model="mine", api_key="${MINE}")
    assert refused.errors.keys() == {"model", "api_key"}
    assert KEY not in refused.html
    await panel.submit(page, "settings", max_tokens="5")
    assert written(rig, "spare").items() >= {"model": "theirs", "api_key": KEY, "max_tokens": 5}.items()
    connections.remove_connection(rig.services.file, "spare")
    assert (await panel.submit(page, "settings", model="mine")).status == 404
    assert written(rig, "spare") is None


async def test_a_preset_gives_its_address_and_its_key_goes_to_no_other(rig, panel, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    page = await panel.open("models/new?provider=groq")
    await panel.submit(page, "model", model="m")
    assert written(rig, "groq") == {"base_url": PROVIDERS["groq"].base_url, "model": "m", "api_key": "${GROQ_API_KEY}"}
    await panel.submit(page, "model", name="local", model="m", base_url=rig.model.base_url)
    assert "api_key" not in written(rig, "local")
    assert "already exists" in (await panel.submit(page, "model", name="main", model="m")).error("name")
    assert "whole URL" in (await panel.submit(page, "model", name="x", model="m", base_url="x")).error("base_url")
    assert written(rig)["model"] == "main"


async def test_the_test_button_shows_the_answer_or_the_fault(rig, panel):
    page = await panel.submit(await panel.open("models"), "test?name=main")
    assert "main answered in" in page.text
    assert "ms: ready" in page.text
    rig.configure(models={"main": {"api_key": "${PEPE_TEST_UNSET}"}})
    assert "PEPE_TEST_UNSET, which is not set" in (await panel.submit(page, "test?name=main")).text


async def test_default_and_remove(rig, panel):
    rig.configure(models={"spare": {"fallbacks": ["main"]}})
    page = await panel.submit(await panel.open("models?name=spare"), "default?name=spare")
    assert "Choose another first" in (await panel.submit(page, "remove?name=spare")).text
    page = await panel.submit(await panel.open("models?name=main"), "remove?name=main")
    assert "no longer a fallback of connection spare" in page.text
    assert written(rig) is None


@pytest.mark.parametrize(("old", "new"), [("main", "fast"), ("main", "own"), ("acme/own", "main"), ("main", "ghost")])
async def test_after_a_rename_every_agent_has_the_models_that_it_had(rig, panel, old, new):
    rig.script(name="acme/own")
    rig.configure(
        default_model="main",
        projects={"acme": {}},
        models={"spare": {"fallbacks": ["main", "ghost"]}},
        agents={"a": {"model": "spare"}, "acme/b": {"model": "main", "fallbacks": ["own"]}, "acme/c": {}},
    )

    def chains():
        config = rig.services.file.current()
        return [[item.entry.model for item in config.chain(agent)] for agent in config.agents]

    before, page = chains(), await panel.open(f"models?name={old}")
    assert "already exists" in (await panel.submit(await panel.open("models?name=main"), "rename", name="SPARE")).text
    assert f"Renamed the connection {old}" in (await panel.submit(page, "rename", name=new)).text
    assert written(rig, old) is None
    assert chains() == before == [["spare", "main"], ["main", "acme/own"], ["main"]]


async def test_the_command_renames_too(rig, pepe):
    done = await asyncio.to_thread(pepe, "model", "rename", "spare", "backup")
    assert "Renamed the connection spare to backup." in done.stdout
    assert written(rig, "backup")["model"] == "spare"
