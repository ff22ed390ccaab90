import pytest


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("--network", True),
        ("--no-network", False),
        ("--network on", True),
        ("--network none", False),
        ("--network=off", False),
        ("--network internal --backend docker", "internal"),
    ],
)
def test_the_network_is_a_flag_or_takes_a_value(pepe, no_engine, typed, stored):
    pepe("sandbox", "set", *typed.split())
    assert pepe.config["sandbox"]["network"] == stored


def test_show_says_where_each_setting_was_made(pepe, no_engine):
    pepe.configure({"projects": {"acme": {}}, "agents": {"acme/coder": {}}, "sandbox": {"image": "node:22"}})
    pepe("sandbox", "set", "--network", "--project", "acme")
    assert "all your rights" in pepe("sandbox", "set", "--backend", "host", "--agent", "acme/coder").stderr
    shown = pepe.json("sandbox", "show", "--agent", "acme/coder")
    assert [tuple(shown["settings"][name].values()) for name in ("backend", "network", "image", "pids")] == [
        ("host", "agent"),
        (True, "project"),
        ("node:22", "installation"),
        (512, "default"),
    ]
    assert shown["in_force"]["backend"] == "host"


def test_show_names_the_problem_when_no_command_can_run(pepe, no_engine):
    pepe.configure({"sandbox": {"backend": "docker"}})
    shown = pepe("sandbox", "show")
    assert ["backend", "docker", "installation"] in [line.split() for line in shown.stdout.splitlines()]
    assert "no command can run" in shown.stdout
    assert "Start Docker" in shown.stderr


@pytest.mark.docker
def test_show_finds_the_engine_and_the_image(pepe, docker_image):
    pepe("sandbox", "set", "--image", docker_image)
    in_force = pepe.json("sandbox", "show")["in_force"]
    assert (in_force["backend"], in_force["image_present"]) == ("docker", True)


def test_a_wrapper_is_stored_by_its_whole_path_and_chosen(pepe):
    (pepe.folder / "wrap").touch(0o755)
    pepe("sandbox", "set", "--wrapper", "wrap")
    assert pepe.config["sandbox"] == {"backend": "wrapper", "wrapper": str(pepe.folder / "wrap")}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((), "Nothing to set"),
        (("docker",), "--backend NAME"),
        (("--no-network", "on"), "belongs to no option"),
        (("--network", "a b"), "on, off or the name"),
        (("--backend", "jail"), "confined"),
        (("--image", ""), "not the name of an image"),
        (("--wrapper", "./absent"), "chmod +x"),
        (("--network", "--agent", "nobody"), "no agent 'nobody'"),
    ],
)
def test_bad_usage_changes_nothing(pepe, no_engine, arguments, reason):
    assert reason in pepe("sandbox", "set", *arguments, status=2).stderr
    assert not pepe.home.config.exists()
