"""Pulling, from a stand-in registry on loopback."""

import asyncio
import gzip
import hashlib
import io
import json
import secrets
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pepe.sandbox.command import SandboxError
from pepe.sandbox.report import inspect
from support.threaded import in_thread
from support.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.docker]

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.request.recv(1, 2) != b"\x16":  # the engine tries TLS first
            super().handle()

    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == self.server.layer_path:
            self.server.may_send_layer.wait()
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", MANIFEST if "/manifests/" in self.path else "application/octet-stream")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Registry(ThreadingHTTPServer):
    """Serves the image `x`, of one layer."""

    def __init__(self, layer, architecture):
        super().__init__(("127.0.0.1", 0), Handler)
        self.image = f"127.0.0.1:{self.server_port}/x"
        self.asked = []
        self.may_send_layer = threading.Event()
        self.may_send_layer.set()
        packed = gzip.compress(layer, 1)
        rootfs = {"type": "layers", "diff_ids": [digest(layer)]}
        config = json.dumps({"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs}).encode()
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._describe("container.image.v1+json", config),
            "layers": [self._describe("image.rootfs.diff.tar.gzip", packed)],
        }
        manifest = json.dumps(manifest).encode()
        self.layer_path = f"/v2/x/blobs/{digest(packed)}"
        self.files = {"/v2/": b"{}", self.layer_path: packed, f"/v2/x/blobs/{digest(config)}": config}
        self.files |= {f"/v2/x/manifests/{name}": manifest for name in ("latest", digest(manifest))}

    @staticmethod
    def _describe(kind, data):
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest(data)}

    def handle_error(self, request, address):
        """The engine hangs up on a pull that was cancelled."""


@pytest.fixture
def registry(docker_api, small_image):
    source = docker_api.create_container(small_image, "true")
    layer = io.BytesIO(b"".join(docker_api.export(source)))
    docker_api.remove_container(source)
    with tarfile.open(fileobj=layer, mode="a") as archive:  # so that the engine has never seen this layer
        archive.addfile(tarfile.TarInfo(secrets.token_hex(8)))
    with in_thread(Registry(layer.getvalue(), docker_api.inspect_image(small_image)["Architecture"])) as server:
        yield server
        server.may_send_layer.set()
    if docker_api.images(server.image):
        docker_api.remove_image(server.image, force=True)


@pytest.mark.slow
async def test_a_missing_image_is_pulled_once_with_progress(docker, registry):
    docker.set(image=registry.image)
    report = inspect(docker.settings, attended=True)
    assert (report.image_present, registry.asked) == (False, [])
    assert f"docker pull {registry.image}" in report.warnings[0]
    outcomes = await asyncio.gather(docker.run("echo", "one"), docker.run("echo", "two"))
    assert [outcome.output for outcome in outcomes] == ["one\n", "two\n"]
    assert [notice for notice in docker.notices if "layers" not in notice] == [
        f"Pulling the sandbox image {registry.image}. This happens once.",
        f"Pulled {registry.image}.",
    ]
    assert "0 of 1 layers" in docker.notices[1]
    await docker.sandbox.close()


@pytest.mark.parametrize("fault", ["unknown image", "corrupt layer"])
async def test_a_failed_pull_says_how_to_get_the_image(docker, registry, fault):
    if fault == "unknown image":
        registry.files = {"/v2/": b"{}"}
    else:
        registry.files[registry.layer_path] = gzip.compress(b"other bytes")
    with pytest.raises(SandboxError, match=f"could not pull.*`docker pull {registry.image}`"):
        await docker.set(image=registry.image).run("true")


async def test_a_stalled_pull_can_be_cancelled(docker, registry):
    registry.may_send_layer.clear()
    task = docker.set(image=registry.image).start("true")
    await until(lambda: registry.layer_path in registry.asked)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    registry.may_send_layer.set()
    await until(lambda: all(thread.name != "pepe-pull" for thread in threading.enumerate()))
