"""`pepe channel` as the installed command."""

import json
import re
import shlex
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from pepe.supervisor.demo.scripted_model import call
from support.channels import point
from support.platforms.webhook import SECRET
from support.serving import start_server
from support.threaded import in_thread
from support.waiting import wait_until

TOKEN = "123456:a-token-that-nobody-may-see"
ORDERS = '''# /// script
# [tool.pepe]
# hosts = ["127.0.0.1"]
# ///
name = "orders"

def order_status(number: int, ctx) -> str:
    """Look an order up."""
    return ctx.http.get(f"SHOP/{number}").text

tools = [order_status]
'''


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(f"order {self.path[1:]} has shipped".encode())


@pytest.fixture
def shop():
    with in_thread(HTTPServer(("127.0.0.1", 0), Shop)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_support_bot_calls_its_networked_plugin_twice_once_the_hint_is_followed(
    rig, served, pepe, standins, shop
):
    customers = standins("webhook")
    rig.plugin("orders", ORDERS.replace("SHOP", shop))
    rig.grant("orders", private_hosts=["127.0.0.1"])
    rig.agent(tools=["order_status", "bash", "manage_channel", "read_file"])
    turn = [call("order_status", number=1), call("order_status", number=2), call("bash", command="echo ran")]
    model = rig.script(*turn, "First answer.", *turn, "Second answer.")
    adding = ("add", "webhook", "desk", "--agent", "assistant", "--open", "--callback-url", f"{customers.url}/replies")
    added = pepe("channel", *adding, "--secret", "-", stdin=SECRET)
    assert "share the memory and files of assistant" in added.stderr
    assert "No `pepe serve`" not in added.stderr
    point(customers, served.url)

    def results():
        return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]

    await customers.say("ana", "Where are my orders?")
    await customers.sees("First answer.")
    assert ["was refused" in result for result in results()] == [True, True, True]

    (hint,) = re.findall(r"`pepe (agent [^`]*)`", added.stderr)
    pepe(*shlex.split(hint))
    await customers.say("ben", "Where are my orders?")
    await customers.sees("Second answer.")
    first, second, shell = results()
    assert "order 1 has shipped" in first
    assert "order 2 has shipped" in second
    assert "bash was refused" in shell
    entry = pepe.config["agents"]["assistant"]
    assert entry["auto_approve"] == entry["trust_untrusted_content"] == ["order_status"]


@pytest.mark.slow
def test_a_webhook_from_its_adding_to_its_removal(pepe, scripted, standins, monkeypatch):
    scripted("Hello, Ana.", agents={"support": {"tools": []}})
    added = pepe("channel", "add", "webhook", "desk", "--agent", "support")
    assert "Webhook URL: http://127.0.0.1:4000/webhooks/default/webhook/desk" in added.stdout
    assert "The channel is closed" in added.stderr
    assert "No `pepe serve` is running" in added.stderr
    secret = re.search(r"whsec_\S+", added.stdout)[0]
    monkeypatch.setattr("support.platforms.webhook.SECRET", secret)
    program, (_, url) = standins("webhook"), start_server(pepe)

    def post():
        event = program.message("-ana b", "Hi", sender_name="\x1b[2JAna")
        path = f"{url}/webhooks/default/webhook/desk"
        return httpx.post(path, content=event.body, headers=program.headers(event), trust_env=False, timeout=60)

    assert post().status_code == 403
    shown = pepe("channel", "show", "desk").stdout
    assert secret not in shown + pepe.home.config.read_text()
    assert "\x1b" not in shown
    pepe(*shlex.split(re.search(r"pepe (channel allow .*)", shown)[1]))
    assert post().json()["text"] == "Hello, Ana."
    assert "1 sender" in pepe("channel", "list").stdout

    pepe("channel", "set", "desk", "--callback-url", f"{program.url}/replies", "--heartbeat-hours", "8-22")
    assert "Sent a message" in pepe("channel", "test", "desk", "--to", "ben").stdout
    wait_until(lambda: program.shown)
    (listed,) = pepe.json("channel", "list")
    assert (listed["heartbeat_hours"], listed["strangers"], listed["failed"]) == ([8, 22], [], 0)
    pepe("channel", "remove", "desk")
    assert list(pepe.home.secrets.iterdir()) == []
    assert post().status_code == 404


def test_a_telegram_token_is_piped_in_and_a_groups_id_needs_no_escape(pepe):
    adding = ("channel", "add", "telegram", "bot", "--agent", "assistant", "--heartbeat-minutes", "30")
    added = pepe.json(*adding, "--token", "-", stdin=f"\ufeff{TOKEN}\r\n")
    assert TOKEN not in json.dumps(added)
    assert (added["url"], added["secret"], added["heartbeat_minutes"]) == (None, None, 30)
    assert (pepe.home.root / added["config"]["bot_token"].removeprefix("file:")).read_text() == f"{TOKEN}\n"
    pepe("channel", "allow", "bot", "-1001234", "--chat")
    assert pepe.config["channels"]["bot"]["allowed_chats"] == ["-1001234"]
    assert "such as 8-22" in pepe("channel", "set", "bot", "--heartbeat-hours", "8-25", status=2).stderr
    assert "Did you mean 'bot'" in pepe("channel", "open", "bott", status=2).stderr


def test_several_secrets_are_piped_in_by_name(pepe):
    adding = ("channel", "add", "slack", "s", "--agent", "assistant", "--bot-token", "-", "--signing-secret", "-")
    assert "KEY=VALUE" in pepe(*adding, stdin="one\ntwo\n", status=2).stderr
    added = pepe.json(*adding, stdin="signing_secret=b==\nbot_token=xoxb-a\n")
    kept = {key: (pepe.home.root / value[5:]).read_text() for key, value in added["config"].items()}
    assert kept == {"bot_token": "xoxb-a\n", "signing_secret": "b==\n"}
