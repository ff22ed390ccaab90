from pepe.supervisor.demo.scripted_model import ScriptedModel, Status

KEY = "sk-a-literal-key-0123456789"
ENTRY = {"base_url": "https://models.example/v1", "model": "m"}


def test_a_connection_is_added_tested_changed_and_removed(pepe):
    assert pepe("model", "list", "--json").stdout == "[]\n"
    with ScriptedModel(["ready"]) as server:
        options = ["--base-url", f"{server.base_url}/", "--model", "m", "--header", "X-Team: a: b"]
        pepe("model", "add", "local", *options, "--api-key", "-", stdin=f"{KEY}\n")
        pepe("model", "add", "local", "--max-tokens", "50")
        assert pepe("model", "test").stdout.endswith("ms: ready\n")
    assert (server.headers[0]["authorization"], server.headers[0]["x-team"]) == (f"Bearer {KEY}", "a: b")
    assert server.requests[0]["max_tokens"] == 50
    assert KEY not in pepe.home.config.read_text()

    pepe("model", "remove", "local")
    assert pepe.config == {"version": 1, "models": {}}
    assert list(pepe.home.secrets.iterdir()) == []


def test_list_shows_no_secret(pepe):
    pepe.configure(
        {
            "default_model": "b",
            "models": {
                "a": {"base_url": f"https://ann:{KEY}@models.example/v1?key={KEY}", "model": "m", "api_key": KEY},
                "b": {**ENTRY, "api_key": f"exec:echo {KEY}", "headers": {"X-Key": KEY}, "fallbacks": ["a"]},
            },
        }
    )
    listed, table = pepe.json("model", "list"), pepe("model", "list").stdout
    assert [(item["name"], item["api_key"], item["default"]) for item in listed] == [
        ("a", "inline", False),
        ("b", "exec:", True),
    ]
    assert table.splitlines()[2].split() == ["b", "m", ENTRY["base_url"], "exec:", "128000", "a", "-", "default"]
    assert KEY not in f"{listed} {table}"


def test_list_includes_the_connection_from_the_environment(pepe):
    (listed,) = pepe.json("model", "list", env={"OPENROUTER_API_KEY": KEY})
    assert (listed["name"], listed["source"], listed["default"]) == ("openrouter", "environment", True)
    assert listed["api_key"] == "${OPENROUTER_API_KEY}"


def test_a_failed_test_gives_the_reason_and_asks_no_fallback(pepe):
    with ScriptedModel([Status(503, f"down for {KEY}"), "never"]) as server:
        entry = {"base_url": server.base_url, "model": "m", "api_key": KEY}
        pepe.configure({"models": {"a": {**entry, "fallbacks": ["b"]}, "b": entry}})
        failed = pepe("model", "test", "a", status=1)
    assert "connection a failed: HTTP 503: down for [secret]" in failed.stderr
    assert len(server.requests) == 1


def test_a_project_has_its_own_default(pepe):
    pepe.configure({"projects": {"acme": {}}, "models": {"a": ENTRY, "acme/b": ENTRY}, "default_model": "a"})
    pepe("model", "default", "b", "--project", "acme")
    assert pepe("model", "default", "--project", "acme").stdout == "acme/b\n"
    assert [(item["name"], item["default"]) for item in pepe.json("model", "list", "--all")] == [
        ("a", True),
        ("acme/b", True),
    ]


def test_bad_usage_says_what_is_missing(pepe):
    assert "needs --base-url and --model" in pepe("model", "add", "a", status=2).stderr
    assert "pepe setup" in pepe("model", "test", status=2).stderr


def test_a_secret_header_goes_to_a_file_and_a_bare_variable_is_refused(pepe):
    words = ("model", "add", "m", "--base-url", "http://127.0.0.1:1/v1", "--model", "m")
    assert "'${MY_KEY}'" in pepe(*words, "--api-key", "$MY_KEY", status=2).stderr
    pepe(*words, "--header", "X-Api-Key: sk-0123456789")
    assert "sk-0123456789" not in pepe.home.config.read_text()
    assert [path.read_text() for path in pepe.home.secrets.iterdir()] == ["sk-0123456789\n"]
    pepe("model", "remove", "m")
    assert not list(pepe.home.secrets.iterdir())
