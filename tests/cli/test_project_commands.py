def test_a_projects_settings_are_set_cleared_and_kept_through_a_rename(pepe, scripted):
    scripted(projects={"acme": {}}, agents={"acme/a": {}, "acme/b": {}})
    limits = "--budget 12.50 --budget-alert-at 0.5 --message-limit 1000 --markup 1.3"
    pepe("project", "set", "acme", *limits.split(), "--default-agent", "b", "--default-model", "main")
    done = pepe("project", "set", "acme", "--markup", "none", "--no-global-models", "--description", "Acme Corp")
    assert "default_model of project acme is main, which the project can no longer use" in done.stderr
    pepe("project", "rename", "acme", "beta")
    assert pepe.config["projects"] == {
        "beta": {
            "id": pepe.json("project", "show", "beta")["id"],
            "description": "Acme Corp",
            "global_models": False,
            "budget": 12.5,
            "budget_alert_at": 0.5,
            "message_limit": 1000,
            "default_agent": "beta/b",
            "default_model": "main",
        }
    }
    assert "global_models off" in pepe("run", "--project", "beta", "Hello", status=2).stderr
    assert "--force" in pepe("project", "remove", "beta", status=2).stderr
    pepe("project", "remove", "beta", "--force")
    assert (pepe.config["projects"], pepe.config["agents"]) == ({}, {})


def test_an_empty_amount_does_not_lift_a_cap(pepe):
    pepe.configure({"projects": {"acme": {"budget": 5}}})
    assert "Write a number" in pepe("project", "set", "acme", "--budget", "", status=2).stderr
    assert pepe.config == {"projects": {"acme": {"budget": 5}}}
