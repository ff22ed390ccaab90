import httpx
import pytest

from support.serving import start_server


@pytest.mark.slow
def test_a_running_server_follows_the_token_commands(pepe):
    pepe.configure({"projects": {"acme": {}}, "agents": {"boss": {}, "acme/support": {}}})
    process, url = start_server(pepe)
    with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
        assert len(client.get("/v1/models").json()["data"]) == 2
        (secret,) = pepe("token", "add", "--project", "acme", "--label", "site").stdout.splitlines()
        assert client.get("/v1/models").status_code == 401
        client.headers["Authorization"] = f"Bearer {secret}"
        assert [model["id"] for model in client.get("/v1/models").json()["data"]] == ["support"]
        (listed,) = pepe.json("token", "list")
        assert (listed["prefix"], listed["project"], listed["label"]) == (secret[:9], "acme", "site")
        assert "last token" in pepe("token", "revoke", listed["id"]).stderr
        assert client.get("/v1/models").status_code == 401
    process.terminate()
    assert "open without a token" in process.communicate()[1]
