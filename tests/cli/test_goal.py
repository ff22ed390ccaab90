import json

from pepe.supervisor.demo.scripted_model import call

MET = '{"met": true, "feedback": "Good."}'
UNMET = '{"met": false, "feedback": "Add a rhyme."}'


def test_a_goal_is_pursued_in_the_current_folder_and_its_judge_is_metered(pepe, scripted):
    scripted("draft", UNMET, call("write_file", path="poem.txt", content="poem"), "poem", MET)
    done = pepe("goal", "Write a poem", "--criteria", "It rhymes", "--allow", "write_file")
    assert (done.stdout, (pepe.folder / "poem.txt").read_text()) == ("poem\n", "poem")
    assert "attempt 1 of 3\njudge: attempt 1 of 3 does not meet the goal. Add a rhyme.\nattempt 2 of 3\n" in done.stderr
    [run] = pepe.json("traces")
    calls = pepe.json("usage", "runs", run["id"])["entries"]
    assert [made["purpose"] for made in calls] == ["turn", "judge", "turn", "turn", "judge"]


def test_a_blocked_goal_exits_with_1(pepe, scripted):
    scripted("draft", UNMET)
    done = pepe("goal", "Write a poem", "--max-attempts", "1", "--json", status=1)
    *_, judged, _, _, ended = map(json.loads, done.stdout.splitlines())
    assert (judged["status"], ended["stop"]) == ("blocked", "goal_blocked")
    assert "The goal is blocked" in done.stderr


def test_too_many_attempts_are_refused(pepe):
    assert "1 to 10 attempts, not 11" in pepe("goal", "x", "--max-attempts", "11", status=2).stderr
