"""The real model in a confined worker. Its libraries and files are fetched once, and kept in pytest's cache."""

import hashlib
import os
import shutil
import subprocess
import sys

import httpx
import pytest
from filelock import FileLock
from uv import find_uv_bin

from pepe.protocol.events import ignore
from pepe.supervisor.bundled import semantic_memory
from pepe.supervisor.slots import memory
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest
from support.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(600)]

NAME = "semantic_memory"
FILES = (semantic_memory._WEIGHTS, semantic_memory._TOKENIZER)
TEA, CAR, TICKET = "- Drinks green tea every morning.", "- Drives a blue Volvo.", "Ticket ZX-4471 is open."
NOTES = f"# Memory\n\n{TEA}\n{CAR}\n- Allergic to peanuts.\n{TICKET}\n"
PEOPLE = "## Alice\n- Works as a surgeon.\n\n## Bob\n- Works as a pilot.\n"


def unavailable(reason):
    (pytest.fail if os.environ.get("PEPE_REQUIRE_DOWNLOADS") == "1" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def cache(request, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    return cache.mkdir(NAME) if cache else tmp_path_factory.mktemp(NAME)


@pytest.fixture(scope="session")
def packages(cache, manifest):
    wanted = manifest(NAME)[1]["dependencies"]
    folder = cache / hashlib.sha256(repr([wanted, sys.version]).encode()).hexdigest()[:12]
    with FileLock(cache / "lock"):
        if not folder.exists():
            partial = folder.with_suffix(".part")
            install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--only-binary", ":all:"]
            done = subprocess.run([*install, "--target", partial, *wanted], capture_output=True, text=True)
            if done.returncode:
                unavailable(f"uv could not install {wanted}: {done.stderr[-300:]}")
            partial.rename(folder)
    return folder


@pytest.fixture(scope="session")
def model_dir(cache):
    with FileLock(cache / "lock"):
        for file in FILES:
            path = cache / "model" / file.path
            if path.exists() and path.stat().st_size == file.size:
                continue
            try:
                reply = httpx.get(f"{semantic_memory._REPOSITORY}/{file.path}", follow_redirects=True, timeout=120)
                reply.raise_for_status()
            except httpx.HTTPError as error:
                unavailable(f"the model could not be downloaded from huggingface.co: {error}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(reply.content)
    return cache / "model"


@pytest.fixture
def installed(rig, bundled, packages, model_dir):
    bundled(NAME, "memory")
    (rig.home.make(rig.home.plugin_environments(NAME)) / "env").symlink_to(packages)
    rig.configure(plugins={NAME: {"installed": {"environment": "env"}}})
    (rig.workspace / "MEMORY.md").write_text(NOTES)
    (rig.workspace / "people.md").write_text(PEOPLE)


@pytest.fixture
def offline(rig, installed, model_dir):
    grants = {"hosts": [], "read_paths": [str(model_dir)]}
    rig.configure(plugins={NAME: {"grants": grants, "settings": {"model_dir": str(model_dir)}}})


@pytest.fixture
def hub(rig, installed, model_dir):
    """Redirects to a CDN that serves ranges, as huggingface.co does. `fault` can replace the reply to a range."""

    def answer(request):
        if request.url.host == "huggingface.co":
            path = request.url.path.partition("/resolve/main/")[2]
            return httpx.Response(302, headers={"Location": f"https://cas-bridge.xethub.hf.co/{path}"})
        start, end = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        hub.starts.append(start)
        with open(model_dir / request.url.path[1:], "rb") as file:
            file.seek(start)
            return hub.fault(start) or httpx.Response(206, content=file.read(end + 1 - start))

    hub = rig.services.plugins.http.stand_in = httpx.MockTransport(answer)
    hub.starts, hub.fault = [], lambda start: None
    return hub


async def hits(rig, query, agent=None, **opts):
    answered = await rig.slot("memory", {"query": query, "opts": opts}, agent=agent)
    assert answered.plugin == NAME, rig.of("fallback")
    return answered.value


async def entries(rig, query, **opts):
    return [hit["entry"] for hit in await hits(rig, query, **opts)]


async def failure(rig):
    assert (await rig.slot("memory", {"query": "tea"})).plugin is None
    return rig.of("fallback")[-1].detail


@pytest.mark.slow
@pytest.mark.usefixtures("offline")
async def test_it_finds_by_meaning_and_by_words_with_no_index(rig):
    assert await entries(rig, "favourite hot beverage", limit=1) == [TEA]
    assert rig.services.plugins.pool.confining
    assert await entries(rig, "what car", mode="vector") == [CAR]
    assert await entries(rig, "what car", mode="keyword") == []
    assert await entries(rig, "the zx-4471", mode="keyword") == [TICKET]
    assert await entries(rig, "quantum chromodynamics") == []
    about_bob = await entries(rig, "Bob's occupation", limit=2)
    assert "- Works as a pilot." in about_bob
    assert "- Works as a surgeon." not in about_bob


@pytest.mark.slow
@pytest.mark.usefixtures("offline")
async def test_only_changes_are_indexed_and_a_stale_or_damaged_index_misleads_nobody(rig):
    async def index(expected):
        await memory.index(await slots_for(rig.services, TurnRequest(""), ignore), NAME)
        log = rig.home.plugin_log(NAME)
        await until(lambda: log.exists() and expected in log.read_text())

    await index("9 embedded, 0 dropped")
    (rig.workspace / "MEMORY.md").write_text(NOTES.replace(CAR, "- Rides a bicycle."))
    await index("1 embedded, 1 dropped")
    (rig.workspace / "MEMORY.md").write_text(NOTES.replace(TEA, "- Drinks only espresso."))
    assert await entries(rig, "green tea or coffee", limit=1) == ["- Drinks only espresso."]
    (database,) = rig.data_dir(NAME).glob("*.sqlite")
    database.write_bytes(b"damaged" * 999)
    assert await entries(rig, "what car", limit=1) == [CAR]

    rig.configure(agents={"assistant": {}, "other": {"id": "other-id"}})
    (rig.home.make(rig.home.workspace("default", "other")) / "USER.md").write_text("Owns a red Fiat.")
    assert await entries(rig, "what car", agent="other") == ["Owns a red Fiat."]
    assert len(list(rig.data_dir(NAME).glob("other-id.*.sqlite"))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "- a\n  b\n\n\t* ok  \n## é\n| x | y |\n1. z",
        "A sentence that is long enough to have been wrapped by its author, and\n  goes on here.\nNext.",
        "word " * 500 + "end",
        "語" * 1801,
        "x" + " " * 700 + "y" * 20,
    ],
    ids=["scraps", "wrapped", "long", "unspaced", "sparse"],
)
def test_every_passage_is_a_quote_that_does_not_taint(tmp_path, text):
    (tmp_path / "MEMORY.md").write_text(text)
    passages = semantic_memory._passages({"MEMORY.md": text})
    assert 0 < max(len(passage.entry) for passage in passages) <= 600
    assert memory.only_quotes([{"file": passage.file, "entry": passage.entry} for passage in passages], tmp_path)


@pytest.mark.slow
async def test_a_download_resumes_where_it_broke_off_and_happens_once(rig, hub):
    middle = 3 * semantic_memory._RANGE_BYTES
    hub.fault = lambda start: start == middle and httpx.Response(503)
    assert "status 503" in await failure(rig)
    hub.starts, hub.fault = [], lambda start: None
    rig.configure(plugins={NAME: {"settings": {"start": 2}}})
    assert await entries(rig, "what car", limit=1) == [CAR]
    assert hub.starts[0] == middle
    hub.starts = []
    rig.configure(plugins={NAME: {"settings": {"start": 3}}})
    assert await entries(rig, "what car", limit=1) == [CAR]
    assert not hub.starts


@pytest.mark.slow
async def test_a_wrong_download_is_thrown_away(rig, hub):
    hub.fault = lambda start: start == 0 and httpx.Response(206, content=b"wrong")
    assert "wrong SHA-256" in await failure(rig)
    assert not list(rig.data_dir(NAME).glob("model*"))


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
async def test_it_downloads_from_the_real_hub(rig, model_dir):
    # Only the last range is left to fetch. Behind a mirror, the hub's name can have a private address.
    shutil.copy(model_dir / "tokenizer.json", rig.data_dir(NAME))
    weights = (model_dir / FILES[0].path).read_bytes()
    (rig.data_dir(NAME) / "model_quantized.onnx.part").write_bytes(weights[:-1000])
    rig.configure(plugins={NAME: {"grants": {"private_hosts": ["huggingface.co"]}}})
    answered = await rig.slot("memory", {"query": "what car"})
    if answered.plugin is None and "The request to" in (detail := rig.of("fallback")[-1].detail):
        unavailable(f"huggingface.co cannot be reached: {detail}")
    assert await entries(rig, "what car", limit=1) == [CAR]


@pytest.mark.usefixtures("installed")
async def test_a_model_folder_that_is_not_granted_names_the_grant(rig, tmp_path):
    rig.configure(plugins={NAME: {"settings": {"model_dir": str(tmp_path)}}})
    assert f"pepe plugin grant {NAME} --read-path {tmp_path}" in await failure(rig)
