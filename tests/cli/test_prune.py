from support.storage import sql


def test_prune_shows_first_and_then_takes_what_its_flags_say(pepe, scripted):
    scripted("an answer")
    pepe("run", "go")
    sql(pepe.home, "UPDATE traces SET started_at = 1")
    assert pepe("prune", "--traces-days", "9", "--dry-run").stdout.splitlines()[1].split()[:2] == ["traces", "1"]
    assert pepe.json("prune", "--traces-days", "9")["traces"]["count"] == 1
    assert sql(pepe.home, "SELECT id FROM traces") == []
