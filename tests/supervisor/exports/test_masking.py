import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol.text import clip
from pepe.supervisor.exports.known import known_secrets
from pepe.supervisor.exports.masking import Mask
from support.transcripts import reply, result, user

pytestmark = pytest.mark.anyio

SPELLINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    lambda text: json.dumps(json.dumps(text, ensure_ascii=False)[1:-1])[1:-1],
    lambda text: base64.b64encode(text.encode()).decode().rstrip("="),
]
KEY_LINES = [base64.b64encode(bytes([at]) * 48).decode() for at in range(1, 5)]
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))


@given(st.text("ab1\"\\/&<é😀 \n%+'", min_size=6, max_size=14), st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_in_each_spelling(middle, spell):
    secret = f"X{middle}Y"
    assert Mask([secret])(f"is: {spell(secret)}; on") == "is: [secret]; on"


def test_secrets_that_overlap_leave_nothing_and_placeholders_stay():
    assert Mask(["abcd-1234", "1234-wxyz", "ollama", ""])("ollama abcd-1234-wxyz.") == "ollama [secret]."


def test_both_sides_of_a_cut_are_masked():
    secret = "0123456789abcdefghijklmnopqrstuvwxyz"
    masked = Mask([secret])(clip(f"key={secret};", 24))
    assert masked == "key=[secret]\n[… 17 characters left out …]\n[secret];"


def test_arguments_are_masked_behind_any_escape_and_stay_json():
    escaped = "".join(f"\\u{ord(character):04x}" for character in "hunter2-hunter2")
    masked = Mask(["hunter2-hunter2"]).arguments(f'{{"a": ["x {escaped}\\n"], "b": "\\u0041"}}')
    assert masked == '{"a": ["x [secret]\\n"], "b": "\\u0041"}'
    assert Mask(["hunter2-hunter2"]).arguments('{"a": "\\nhunter2-hunter2') == '{"a": "\\n[secret]'


@pytest.mark.parametrize("lines", [[BEGIN, *KEY_LINES, END], [BEGIN, *KEY_LINES], [*KEY_LINES, END]])
@pytest.mark.parametrize("between", ["\n", "\r\n", "\\n", "\n  12\tid_rsa: "])
def test_a_private_key_is_masked_whole_or_in_part(lines, between):
    masked = Mask([])(f"before {between.join(lines)} after")
    assert not any(line[:8] in masked for line in KEY_LINES)
    assert (masked[:7], masked[-6:]) == ("before ", " after")


def test_well_known_shapes_are_masked_and_ordinary_text_is_not():
    assert Mask([])(f"ghp_{'a' * 36} postgres://app:hunter2-2@db/x") == "[secret] postgres://app:[secret]@db/x"
    ordinary = f"task-{'a' * 40} http://localhost:8080/a@b https://u:${{PASSWORD}}@h {BEGIN} starts a key"
    assert Mask([])(ordinary) == ordinary


async def test_every_kind_of_known_secret_is_masked_in_every_format(rig, stored, exported, monkeypatch, tmp_path):
    kinds = "literal variable file exec header url query plugin project env mcpheader arg exposed ambient dsn left used"
    value = {kind: f"{kind}-Zq7-value" for kind in kinds.split()}
    for name, text in {"V": "variable", "SHOWN": "exposed", "PGPASSWORD": "ambient"}.items():
        monkeypatch.setenv(name, value[text])
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{value['dsn']}@db/app")
    (tmp_path / "key").write_text(value["file"] + "\r\n", encoding="utf-16")
    (rig.home.make(rig.home.secrets) / "old").write_text(value["left"])
    keys = [value["literal"], "${V}", f"file:{tmp_path}/key", f"exec:echo {value['exec']}"]
    models = {
        f"m{at}": {"base_url": "http://127.0.0.1/v1", "model": "m", "api_key": key} for at, key in enumerate(keys)
    }
    models["m0"] |= {"headers": {"X-Auth": f"Token {value['header']}"}}
    models["m1"] |= {"base_url": f"http://me:{value['url']}@127.0.0.1/v1?key={value['query']}"}
    rig.configure(
        models=models,
        plugins={"p": {"secrets": {"K": f"exec:echo {value['plugin']}"}}},
        projects={"acme": {"plugins": {"p": {"secrets": {"K": value["project"]}}}}},
        mcp={
            "local": {"command": "x", "args": ["--api-key", value["arg"]], "env": {"DB_PASSWORD": value["env"]}},
            "far": {"url": "https://example.com/mcp", "headers": {"Authorization": f"Bearer {value['mcpheader']}"}},
        },
        secrets={"expose_env": ["SHOWN"]},
    )
    rig.services.secrets.learn(value["used"])
    text = " ".join(value.values())
    tree = await stored(
        user(text, f"https://example.com/{text}", _typed=text + "!"),
        reply(text, (text, text, {text: text})),
        result(text, text),
        user(text, _shell={"command": text, "failed": False}),
        (4, "compaction", {"context": [], "by": "builtin", "summary": text}),
        (2, "ending", {"cancelled": False, "partial": "", "reason": text}),
        (5, "ending", {"cancelled": True, "partial": text[:-4].replace("used", "exec"), "reason": ""}),
        title=text,
        key=value["exec"],
    )
    for format in ("html", "md", "jsonl"):
        document = await exported(tree, format)
        assert "Zq7" not in document
        assert " ".join(["[secret]"] * len(value)) in document


async def test_variables_that_only_sound_secret_are_left(rig, monkeypatch, tmp_path):
    plain = {"GIT_AUTHOR_NAME": "The Author", "TOKEN_URL": "https://example.com/t", "MAX_TOKENS": "100000000"}
    plain |= {"OLDPWD": "/somewhere/gone", "APP_CREDENTIALS": str(tmp_path), "KEYBOARD": "us-international"}
    for name, text in plain.items():
        monkeypatch.setenv(name, text)
    text = " ".join(plain.values())
    assert (await known_secrets(rig.services, pytest.fail))(text) == text


async def test_a_reference_without_a_value_is_named_and_a_command_runs_once(rig, tmp_path):
    keys = ["${NOT_SET_ANYWHERE}", *[f"exec:echo ran >> {tmp_path}/runs; exit 1"] * 2]
    entry = {"base_url": "http://127.0.0.1/v1", "model": "m"}
    rig.configure(models={f"m{at}": {**entry, "api_key": key} for at, key in enumerate(keys)})
    await known_secrets(rig.services, (warnings := []).append)
    assert len(warnings) == 1
    assert "models.m0.api_key, models.m1.api_key, models.m2.api_key, so it may not be masked" in warnings[0]
    assert (tmp_path / "runs").read_text() == "ran\n"
