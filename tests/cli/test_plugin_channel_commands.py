import json

import pytest


@pytest.mark.slow
def test_a_new_channel_is_checked_installed_and_shown(pepe):
    pepe("plugin", "new", "chat", "--channel")
    checked = pepe("plugin", "check", "./chat", "--cases", "chat/cases.json")
    assert checked.returncode == 0
    for name in ("unsigned channel:verify", "case 2 channel:parse", "case 3 channel:deliver", "crash channel:verify"):
        assert name in checked.stdout
    assert "pepe channel add chat NAME" in pepe("plugin", "install", "./chat").stderr
    (listed,) = json.loads(pepe("plugin", "list", "--json").stdout)
    assert [*listed["channel"]["secrets"]] == ["webhook_token"]
    assert "channel keys  webhook_token" in pepe("plugin", "show", "chat").stdout


@pytest.mark.slow
def test_a_verify_that_lets_anything_in_fails_the_check(pepe):
    functions = "def verify(request): return True\ndef parse(request): return []\ndef deliver(message): ...\n"
    (pepe.folder / "lax.py").write_text(f"channel = {{}}\n{functions}")
    checked = pepe("plugin", "check", "lax.py", status=1)
    assert "it should return false, but returned true" in checked.stdout
    assert "only a case can say" in checked.stdout
