import pytest

from pepe.supervisor.demo.scripted_model import call
from tests.support.serving import TOKENS, start_server
from tests.support.waiting import wait_until


@pytest.mark.slow
def test_a_flow_is_promoted_replayed_without_a_model_scheduled_and_removed(pepe, scripted):
    scripted(*[call("bash", command="echo x >> log; wc -l < log"), "done"] * 2)
    for _ in range(2):
        pepe("run", "count", "--allow", "bash")
    ids = ",".join(trace["id"][:8] for trace in pepe.json("traces"))
    assert "--here" in pepe("flow", "promote", "count", "--from", ids).stderr
    pepe.configure({"sandbox": {"backend": "host"}})
    assert "flow run assistant count --allow bash" in pepe("flow", "run", "count", status=1).stderr
    here = pepe("flow", "run", "assistant", "count", "--allow", "bash", "--here")
    assert (here.stdout, here.stderr.splitlines()[0]) == ("3\n", "step 1 of 1")
    job = pepe.json("flow", "schedule", "count", "--schedule", "0 3 * * *", "--allow", "bash")
    assert pepe.json("cron", "run", job["id"])["text"].strip() == "1"
    assert f"{job['id']} is disabled" in pepe("flow", "remove", "count").stderr


@pytest.mark.slow
def test_a_watch_fires_once_across_a_kill_and_two_servers(pepe):
    pepe.configure({"sandbox": {"backend": "host"}, "api_tokens": TOKENS})
    workspace = pepe.home.workspace("default", "assistant")
    probe = "echo x >> checks; test $(wc -l < checks) = 2 || sleep 60"
    added = pepe("watch", "add", "it", "--probe", probe, "--message", "Ready.")
    assert "No `pepe serve` is running" in added.stderr
    first, _ = start_server(pepe)
    wait_until((workspace / "checks").exists)
    others = [start_server(pepe)[0] for _ in range(2)]
    assert (workspace / "checks").read_text() == "x\n"
    first.kill()
    wait_until(lambda: (workspace / "checks").read_text() != "x\n")
    for server in others:
        server.terminate()
    assert sum(server.communicate()[1].count("result kept") for server in others) == 1
    (watch,) = pepe.json("watch", "list")
    assert (watch["status"], watch["text"], watch["delivery"]) == ("done", "Ready.", "delivered")
    assert (workspace / "checks").read_text() == "x\nx\n"


def test_a_trial_check_fails_where_the_server_would_for_want_of_an_engine(pepe, tmp_path):
    watch = pepe.json("watch", "add", "it", "--probe", "true")
    tried = pepe("watch", "check", watch["id"], status=1, env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert "No Docker engine answers" in tried.stderr
    assert pepe.json("watch", "show", watch["id"])["status"] == "pending"
