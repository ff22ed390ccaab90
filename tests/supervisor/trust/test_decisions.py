import pytest

from pepe.protocol.errors import ConfigError, UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.trust.decisions import Decision, decide, decision_for, forget, is_homes, stored


def test_the_nearest_decision_wins_by_canonical_path(home, tmp_path):
    file, code = ConfigFile(home), tmp_path / "code"
    for name in ("code/mine/deep", "code/vendor/lib", "code-2"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "shortcut").symlink_to(code)
    (code / "way-out").symlink_to(tmp_path / "code-2")
    decide(file, tmp_path / "shortcut", True)
    decide(file, code / "mine/../vendor", False)

    assert decision_for(home, code / "mine/deep") == Decision(code, True)
    assert decision_for(home, tmp_path / "shortcut/vendor/lib") == Decision(code / "vendor", False)
    assert [decision_for(home, path) for path in (tmp_path, tmp_path / "code-2", code / "way-out")] == [None] * 3
    assert home.trust.stat().st_mode & 0o777 == 0o600
    with pytest.raises(UsageError, match=f"follows that on {code}"):
        forget(file, code / "mine")
    (code / "vendor/lib").rmdir()
    (code / "vendor").rmdir()
    forget(file, code / "vendor")
    assert stored(home) == [Decision(code, True)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ('{"version": 2, "folders": {}}', "Upgrade Pepe"),
        ('{"version": 1, "folders": {"/": {"trusted": "no"}}}', "damaged"),
        ('{"folders": {"/": {"trusted": true}}}', "damaged"),
    ],
)
def test_a_store_that_cannot_be_read_trusts_nothing_and_is_left_alone(home, tmp_path, text, cause):
    home.make(home.root)
    home.trust.write_text(text)
    for attempt in (lambda: decision_for(home, tmp_path), lambda: decide(ConfigFile(home), tmp_path, True)):
        with pytest.raises(ConfigError, match=cause):
            attempt()
    assert home.trust.read_text() == text


def test_a_home_is_never_a_folders_own(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "ada"))
    assert is_homes(home, tmp_path / "ada")
    assert is_homes(home, home.workspace("default", "assistant"))
    assert is_homes(Home.at(tmp_path / "code/.pepe"), tmp_path / "code")
    assert not is_homes(home, tmp_path / "ada/code")
    with pytest.raises(UsageError, match="Pepe's home"):
        decide(ConfigFile(home), home.make(home.plugins), True)
