import pytest

MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "m"}


def test_a_sound_install_passes_and_says_what_is_in_force(pepe):
    models = {"m": {**MODEL, "api_key": "${KEY}", "require_redaction": True}}
    pepe.configure({"models": models, "agnets": {}, "agents": {"a": {"hooks": ["pii_redact"]}}, "default_agent": ""})
    findings = pepe.json("doctor", env={"KEY": "sk-0123456789"})
    said = {(finding["level"], finding["area"]): finding["text"] for finding in findings}
    assert "Landlock" in said["ok", "confinement"]
    assert "confined" in said["ok", "sandbox"]
    assert "Did you mean 'agents'?" in said["warning", "config"]
    assert "sk-0123456789" not in str(findings)


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        ({"models": {"m": {**MODEL, "api_key": "${UNSET_KEY}"}}}, "variable UNSET_KEY, which is not set"),
        ({"models": {"m": {**MODEL, "fallbacks": ["gone"]}}}, "falls back to 'gone'"),
        ({"agents": {"a": {"model": "gone"}}}, "no model connection 'gone'"),
        ({"agents": {"a": {"tools": ["bsah"]}}}, "Did you mean 'bash'?"),
        ({"agents": {"a": {"hooks": ["gone"]}}}, "gone is one of its hooks, but it is not installed"),
        ({"agents": {"a": {"triage_model": "gone"}}}, "no model connection 'gone'"),
        ({"models": {"m": {**MODEL, "require_redaction": True}}, "agents": {"a": {}}}, "m requires redaction"),
        ({"projects": {"acme": {"budget": 0}}}, "budget"),
        ({"default_agent": "gone"}, "default_agent 'gone'"),
        ({"projects": {"acme": {"default_slots": {"memory": "gone"}}}}, "pepe slot clear memory --project acme"),
        ({"agents": {"a": {"sandbox": {"backend": "docker"}}}}, "for agent a"),
        ({"agents": []}, "write an object"),
    ],
)
def test_a_problem_is_exit_1(pepe, document, complaint):
    pepe.configure(document)
    problems = [finding["text"] for finding in pepe.json("doctor", status=1) if finding["level"] == "problem"]
    assert len(problems) == 1
    assert complaint in problems[0]
