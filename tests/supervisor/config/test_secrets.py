import asyncio

import pytest

from pepe.supervisor.config.secrets import Secrets, UnsetSecret, keep_in_file

pytestmark = pytest.mark.anyio


async def test_each_kind_of_reference_resolves_and_is_then_masked(home, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "from-variable\n")
    (tmp_path / "key").write_bytes("from/windows+file\r\n".encode("utf-16"))
    references = [
        "Bearer ${KEY}",
        f"file:{tmp_path}/key",
        keep_in_file(home, "k", "from-the-home"),
        "exec:echo from-command",
    ]
    secrets = Secrets(home)
    values = [await secrets.resolve(reference, "here") for reference in references]
    assert values == ["Bearer from-variable", "from/windows+file", "from-the-home", "from-command"]
    assert secrets.mask(" ".join([*values, "from%2Fwindows%2Bfile"])) == "Bearer" + " [secret]" * 5


@pytest.mark.parametrize(
    ("reference", "complaint"),
    [
        ("${NOT_SET_ANYWHERE}", "variable NOT_SET_ANYWHERE"),
        ("file:absent", "cannot be read"),
        ("exec:exit 3", "exit 3"),
    ],
)
async def test_a_reference_without_a_value_names_its_place(home, reference, complaint):
    with pytest.raises(UnsetSecret, match=rf"models\.m\.api_key.*{complaint}"):
        await Secrets(home).resolve(reference, "models.m.api_key")


async def test_a_value_is_not_resolved_a_second_time(home, monkeypatch):
    monkeypatch.setenv("KEY", "exec:echo ${KEY}")
    assert await Secrets(home).resolve("${KEY}", "here") == "exec:echo ${KEY}"


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["echo the-secret", "false"])
async def test_turns_that_need_a_command_together_run_it_once(home, tmp_path, ending):
    secrets, reference = Secrets(home), f"exec:echo >>{tmp_path}/runs; {ending}"
    outcomes = await asyncio.gather(*(secrets.resolve(reference, "key") for _ in range(5)), return_exceptions=True)
    assert len(set(map(str, outcomes))) == len((tmp_path / "runs").read_text()) == 1
