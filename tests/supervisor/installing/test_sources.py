import hashlib
import io
import os
import shutil
import ssl
import subprocess
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.failures import PluginFailure, Reason
from pepe.supervisor.installing import skills, unpacking
from pepe.supervisor.installing.download import without_credentials
from pepe.supervisor.installing.reached import fetch_within
from pepe.supervisor.installing.sources import fetch
from pepe.supervisor.web import addresses, client
from support.threaded import in_thread

pytestmark = pytest.mark.anyio


def member(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(data), **fields}.items():
        setattr(info, key, value)
    return info, data


def packed(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for info, data in members:
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.fixture
def get(home, tmp_path_factory):
    return lambda given, ref=None: fetch(home, str(given), ref, tmp_path_factory.mktemp("staging"))


@pytest.mark.parametrize(
    ("names", "staged"),
    [
        (["./plugin.py", "./.env"], "kit"),
        (["weather-1.2.0/plugin.py", "weather-1.2.0/.env"], "weather"),
        (["dice.py"], "dice.py"),
    ],
)
async def test_an_archive_is_named_after_what_it_holds(get, tmp_path, names, staged):
    (tmp_path / "kit.tar.gz").write_bytes(packed(*map(member, names)))
    path = (await get(tmp_path / "kit.tar.gz")).path
    assert path.name == staged
    assert not (path / ".env").exists()


HOSTILE = {
    "climbing": ([member("p/../../../../out")], "leads out of its folder"),
    "symlink": ([member("p/out", type=tarfile.SYMTYPE, linkname="..")], "is a link or a device"),
    "hard link": ([member("p/b", type=tarfile.LNKTYPE, linkname="p/plugin.py")], "is a link or a device"),
    "device": ([member("p/b", type=tarfile.CHRTYPE)], "is a link or a device"),
    "pipe": ([member("p/b", type=tarfile.FIFOTYPE)], "is a link or a device"),
    "twice": ([member("p/plugin.py")], "cannot be unpacked"),
    "control": ([member("p/\x1b[2J")], "control character"),
    "large": ([member(f"p/{n}", bytes(600_000)) for n in range(2)], "over the limit of 1 MiB"),
    "many": ([member(f"p/{n}", type=tarfile.DIRTYPE) for n in range(2000)], "over 2000 files"),
    "header": ([member("p/b", pax_headers={"comment": "x" * 2**20})], "is damaged"),
}


@pytest.mark.parametrize("kind", HOSTILE)
async def test_a_hostile_archive_is_refused(get, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(unpacking.PLUGIN, "size", 2**20)
    members, complaint = HOSTILE[kind]
    (tmp_path / "p.tar.gz").write_bytes(packed(member("p/plugin.py"), *members))
    with pytest.raises(UsageError, match=complaint):
        await get(tmp_path / "p.tar.gz")


async def test_an_absolute_name_and_a_damaged_archive_are_refused(get, tmp_path):
    whole = packed(member("plugin.py", os.urandom(5000)))
    for data in (packed(member(str(tmp_path / "out"))), b"no gzip", whole[:2000], whole[:-8] + bytes(8)):
        (tmp_path / "p.tar.gz").write_bytes(data)
        with pytest.raises(UsageError, match=r"leads out|damaged"):
            await get(tmp_path / "p.tar.gz")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def site(certificate, monkeypatch):
    """`pages` maps a path to its bytes, to the URL that it redirects to, or to a function of a posted body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(server.pages.get(self.path))

        def do_POST(self):
            self.reply(server.pages[self.path](self.rfile.read(int(self.headers["Content-Length"]))))

        def reply(self, page):
            body = page if isinstance(page, bytes) else b""
            self.send_response({bytes: 200, str: 302}.get(type(page), 404))
            self.send_header("Content-Type", "application/x-git-upload-pack-advertisement")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", page if isinstance(page, str) else "")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate / "cert"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate / "cert", certificate / "key")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with in_thread(server):
        server.pages, server.host = {}, f"127.0.0.1:{server.server_port}"
        yield server


@pytest.mark.slow
async def test_a_download_follows_redirects_is_verified_and_records_no_credentials(author, site):
    data = packed(member("p/plugin.py", author.code().encode()))
    site.pages |= {"/p.tar.gz?token=hunter2": "/store", "/store": data, "/p.py": author.code("'v2'").encode()}
    url = f"https://me:hunter2@{site.host}/p.tar.gz?token=hunter2"
    await author.install(url, sha256=hashlib.sha256(data).hexdigest())
    query = hashlib.sha256(b"token=hunter2").hexdigest()[:16]
    assert author.entry()["installed"]["source"] == f"https://{site.host}/p.tar.gz#query-{query}"
    await author.install(f"https://{site.host}/p.py")
    assert await author.says() == "v2"


async def test_a_skill_comes_over_https_as_a_file_or_an_archive(site, home):
    site.pages |= {"/notes/SKILL.md?token=hunter2": b"Go", "/notes-1.0.tgz": packed(member("SKILL.md", b"Go"))}
    for page in site.pages:
        found = await skills.fetch(home, f"https://{site.host}{page}")
        assert (found.name, found.description) == ("notes", "Go")
        assert "hunter2" not in found.source


async def test_an_agents_download_keeps_to_public_addresses_and_its_hosts(site, home, tmp_path_factory, monkeypatch):
    site.pages |= {"/p.py": "/store", "/store": b"# code", "/away.py": f"https://localhost:{site.server_port}/store"}
    monkeypatch.setattr(client, "trusted_certificates", httpx.create_ssl_context)

    async def get(page, hosts=None):
        return await fetch_within(home, f"https://{site.host}{page}", tmp_path_factory.mktemp("staging"), None, hosts)

    with pytest.raises(PepeError, match="private address"):
        await get("/p.py")
    monkeypatch.setattr(addresses, "_PRIVATE_V4", ())  # so that this test's server counts as public
    found = await get("/p.py")
    assert (found.source, found.path.read_text()) == (f"chat:https://{site.host}/p.py", "# code")
    with pytest.raises(PepeError, match="not among those allowed"):
        await get("/away.py", ["127.0.0.1"])


async def test_an_unsafe_download_is_refused(get, site, monkeypatch):
    monkeypatch.setattr(unpacking.PLUGIN, "size", 1000)
    site.pages |= {"/down.py": f"http://{site.host}/p.py", "/loop.py": "/loop.py", "/big.py": bytes(1001), "/p.py": b""}
    refusals = {"down": "without https", "loop": "more than 10 times", "big": "over the limit", "gone": "answered 404"}
    for name, complaint in refusals.items():
        with pytest.raises(PepeError, match=complaint) as caught:
            await get(f"https://me:hunter2@{site.host}/{name}.py")
        assert "hunter2" not in str(caught.value)
    with pytest.raises(UsageError, match="Use https"):
        await get(f"http://{site.host}/p.py")
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(PepeError, match="unknown authority"):
        await get(f"https://{site.host}/p.py")


def test_an_ssh_url_keeps_its_user_but_no_password():
    assert without_credentials("ssh://git:hunter2@a.test/p.git") == "ssh://git@a.test/p.git"


@pytest.fixture
def git(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    (tmp_path / "gitconfig").write_text("[user]\nname = A\nemail = a@a.test\n[init]\ndefaultBranch = main\n")

    def git(*words):
        return subprocess.run(
            ["git", *words], cwd=git.folder, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(files):
        for name, text in files.items():
            (git.folder / name).parent.mkdir(exist_ok=True)
            (git.folder / name).write_text(text)
        git("add", "--all")
        git("commit", "--message=change")
        return git("rev-parse", "HEAD")

    git.folder, git.commit = tmp_path / "p", commit
    git.folder.mkdir()
    git("init")
    return git


@pytest.mark.slow
async def test_an_update_follows_the_recorded_ref_until_given_another(author, git):
    first = git.commit({"plugin.py": author.code("'v1'")})
    git("tag", "--annotate", "--message=one", "v1")
    second = git.commit({"plugin.py": author.code("'v2'")})
    await author.install(f"git+{git.folder.as_uri()}", ref="v1")
    assert author.entry()["installed"].items() >= {"ref": "v1", "commit": first}.items()
    assert (await author.update()).unchanged
    await author.update(ref="main")
    assert (await author.says(), author.entry()["installed"]["commit"]) == ("v2", second)


async def test_a_repository_is_fetched_over_https_and_never_over_http(get, git, site, certificate, monkeypatch):
    def upload_pack(body, *options):
        command = ["git", "upload-pack", "--stateless-rpc", *options, git.folder]
        env = {**os.environ, "GIT_PROTOCOL": "version=2"}
        return subprocess.run(command, input=body, env=env, check=True, capture_output=True).stdout

    commit, refs = git.commit({"plugin.py": ""}), "info/refs?service=git-upload-pack"
    monkeypatch.setenv("GIT_SSL_CAINFO", str(certificate / "cert"))
    site.pages[f"/p.git/{refs}"] = upload_pack(b"", "--advertise-refs")
    site.pages["/p.git/git-upload-pack"] = upload_pack
    site.pages[f"/down.git/{refs}"] = f"http://{site.host}/p.git/{refs}"
    found = await get(f"https://hunter2@{site.host}/p.git")
    assert (found.name, found.source, found.commit) == ("p", f"git+https://{site.host}/p.git", commit)
    with pytest.raises(PepeError, match=r"Protocol .?http.? (not supported|disabled|is disabled)") as caught:
        await get(f"https://hunter2@{site.host}/down.git")
    assert "hunter2" not in str(caught.value)


async def test_a_commit_can_be_named_by_a_short_hash_and_a_plugin_can_lie_in_a_subdirectory(get, git):
    first = git.commit({"inner/plugin.py": "one"})
    git.commit({"inner/plugin.py": "two"})
    found = await get(f"{git.folder.as_uri()}#subdirectory=inner", first[:8])
    assert (found.name, found.commit, (found.path / "plugin.py").read_text()) == ("inner", first, "one")
    git("branch", first[:12])
    with pytest.raises(UsageError, match="named like the commit"):
        await get(git.folder, first[:12])


async def test_no_hook_filter_or_submodule_of_git_runs(get, git, tmp_path):
    commit = git.commit({"plugin.py": "code", ".gitattributes": "*.py filter=mark"})
    git("update-index", "--add", "--cacheinfo", f"160000,{commit},module")
    git("commit", "--message=submodule")
    (tmp_path / "hooks").mkdir()
    for hook in ("post-checkout", "reference-transaction"):
        (tmp_path / "hooks" / hook).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran-hook\n")
        (tmp_path / "hooks" / hook).chmod(0o755)
    git("config", "--global", "core.hooksPath", str(tmp_path / "hooks"))
    git("config", "--global", "filter.mark.smudge", f"touch {tmp_path}/ran-filter; cat")
    assert os.listdir((await get(git.folder.as_uri())).path) == ["plugin.py"]
    assert not list(tmp_path.glob("ran-*"))
    git("clone", ".", str(tmp_path / "control"))
    assert len(list(tmp_path.glob("ran-*"))) == 2


async def test_what_git_could_take_for_a_command_is_refused(get, git, tmp_path):
    git.commit({"plugin.py": ""})
    mark = f"touch {tmp_path}/ran"
    for url in (f"ext::sh -c {mark}", f"git+ext::{mark}", "ssh://-oProxyCommand=true/p", "git+http://127.0.0.1:1/p"):
        with pytest.raises(UsageError, match="is no URL to install from"):
            await get(url)
    for ref in (f"--upload-pack={mark}", "main:refs/heads/x", ""):
        with pytest.raises(UsageError, match="cannot name a branch"):
            await get(git.folder.as_uri(), ref)
    with pytest.raises(PepeError, match="couldn't find remote ref"):
        await get(git.folder.as_uri(), "absent")
    (git.folder / "link").symlink_to(tmp_path / "gitconfig")
    git.commit({})
    with pytest.raises(UsageError, match="'link' is a link"):
        await get(git.folder.as_uri())


async def test_only_a_bundled_plugin_needs_no_consent_to_run_unconfined(author, rig, monkeypatch):
    load = rig.services.catalog.load

    async def without_landlock(found, config, terms=None):
        if terms and not terms.allow_unconfined:
            raise PluginFailure(Reason.UNCONFINED, "it cannot be confined here")
        return await load(found, config, terms)

    monkeypatch.setattr(rig.services.catalog, "load", without_landlock)
    assert (await author.install("brave_search")).listing.offers.slot == "web_search"
    assert author.entry("brave_search")["installed"]["source"] == "bundled:brave_search"
    assert author.entry("brave_search")["allow_unconfined"]
    with pytest.raises(UsageError, match="cannot be confined"):
        await author.install(author.write(at="brave_search.py"), force=True)
    with pytest.raises(UsageError, match="Did you mean 'brave_search'"):
        await author.install("brave_serch")
