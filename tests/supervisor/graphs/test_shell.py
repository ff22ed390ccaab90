"""Values in commands, against real bash."""

import random
import subprocess

import pytest

from pepe.supervisor.graphs.arguments import unsafe
from pepe.supervisor.graphs.templates import TemplateError, render_arguments

PIECES = [
    *"'\"`\\$(){}[]<>|&;*?~#!%= \t\n\raé",
    *("$(touch ran)", "`touch ran`", "; touch ran;", "a[$(touch ran)]", "\nEOF\n", "$HOME", "{{v}}", "-n", "\\\n"),
]
# Each prints the value, between what stands beside it here.
PLACES = [
    ("printf %s {{v}}", "", ""),
    ('printf %s "a {{v}} b"', "a ", " b"),
    ("printf %s 'a $x {{v}} b'", "a $x ", " b"),
    ("printf %s $'\\'{{v}}\\t'", "'", "\t"),
    ('printf %s "${{v}}" ${{nothing|default:"5"}}', "$", "$5"),
    ('printf %s "$(printf %s. "$(printf %s. {{v}})")"', "", ".."),
    ("printf %s \"$(case a in a) printf %s. '{{v}}';; esac)\"", "", "."),
    ("cat <<EOF\n'{{v}}' $((1 + 2))\nEOF", "'", "' 3\n"),
    ("cat <<-'EOF'\n\t$x `y` \\{{v}}\n\tEOF", "$x `y` \\", "\n"),
    ("cat <<< {{v}}", "", "\n"),
    ("# it's {{v}}\nprintf %s {{v}} # {{v}}", "", ""),
    ('x={{v}}; [[ $x == {{v}} && 1 ]] && printf %s "$x"', "", ""),
    ("bash -c 'printf %s \"$1\"' _ .{{v}}", ".", ""),
    ("cat <(printf %s --name={{v}})", "--name=", ""),
    ('for x in {{v}}; do printf %s "$x"; done', "", ""),
]


def command(template, value):
    return render_arguments("bash", {"command": template}, {"v": value})[0]["command"]


@pytest.mark.parametrize("seed", range(4))
def test_a_value_comes_out_of_bash_as_it_went_in(tmp_path, seed):
    chance = random.Random(seed)
    (tmp_path / "matches-a-glob").touch()
    for _ in range(15):
        value, places = "".join(chance.choices(PIECES, k=chance.randrange(12))), chance.sample(PLACES, 8)
        script = command("\n".join(template for template, _, _ in places), value)
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
        assert (done.stdout.decode(), done.stderr) == ("".join(a + value + b for _, a, b in places), b""), script
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "template",
    [
        "{{v}}",
        "eval echo {{v}}",
        "bash -c 'echo {{v}}'",
        'sudo -u a sh -ec "echo {{v}}"',
        "echo {{v}} | sh",
        "echo $(({{v}} + 1))",
        "x={{v}}; echo $((x))",
        "(( {{v}} ))",
        "[[ {{v}} -gt 1 ]]",
        "x={{v}}; $x",
        "echo `echo {{v}}`",
        "echo ${x:{{v}}}",
        "printf {{v}}",
        "read {{v}}",
        "declare -i x; x={{v}}",
        "RANDOM={{v}}",
        "a[{{v}}]=1",
        "echo >&{{v}}",
        "[ -v {{v}} ]",
        "python3 -c 'print(\"{{v}}\")'",
        "awk -F , '/{{v}}/'",
        "sed -e p -e s/a/{{v}}/",
        "echo {{v}} | xargs rm",
        "ls -{{v}}",
        "find . -exec sh -c {{v}} ';'",
        "bash -c 'eval \"$1\"' _ {{v}}",
        "bash <<< {{v}}",
        "curl https://{{v}}.example.com/",
        "echo \\{{v}}",
        'echo "{{v}}',
        'f() { eval "$1"; }; f {{v}}',
        "env {{v}}",
        "source {{v}}",
        "ssh box echo {{v}}",
        "echo {{v}} | ssh box",
        "echo \"insert into t values ('{{v}}')\" | sqlite3 notes.db",
        "echo {{v}} |& { cd data; sudo -u a psql; }",
        "echo {{v}} | bash -c 'mysql notes'",
        "sqlite3 notes.db < <(echo {{v}})",
        "echo {{v}} > >(sqlite3 notes.db)",
        "docker exec db psql -c \"select '{{v}}'\"",
        "echo {{v}} | kubectl exec -i db -- mysql",
        "echo {{v}} | docker exec -i box sh",
        "uv run python - <<EOF\nprint('{{v}}')\nEOF",
        "poetry run python -u -c 'print(\"{{v}}\")'",
        "printf -vx {{v}}",
    ],
)
def test_what_cannot_be_made_safe_is_refused_at_import_and_at_run_time(template):
    assert list(unsafe("bash", {"command": template}))
    with pytest.raises(TemplateError):
        command(template, "1")


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("rm -- {{v}}", "-rf"),
        ("echo {{v}} >> notes.md 2>&1", "- an item"),
        ("git commit --message={{v}}", "-x"),
        ("test -e out || sqlite3 notes.db < all.sql | grep -F -- {{v}}", "a"),
        ("docker logs node | grep -e mysql -e {{v}}", "a"),
        ("echo {{v}} | docker run -i python python report.py {{v}}", "a"),
        ("source .venv/bin/activate && python3 report.py {{v}} | head -3", "a"),
        ("[ {{v}} -gt 1 ] && awk -v n={{v}} '{print n}' f", "-5"),
        ("python3 - {{v}} <<'EOF'\nimport sys\nEOF", "a"),
        ('mkdir -p ../out; date > "../out/{{v}}.md"', "a/b"),
    ],
)
def test_everyday_commands_are_let_through(template, value):
    assert subprocess.run(["bash", "-n", "-c", command(template, value)]).returncode == 0


@pytest.mark.parametrize(
    ("template", "value", "reason"),
    [
        ("rm {{v}}", "-rf", "option"),
        ('rm "{{e|default:""}}{{v}}"', "-rf", "option"),
        ("find -- {{v}}", "-delete", "option"),
        ("cat notes/{{v}}", "../x", "folder"),
        ("date > {{v}}", "/tmp/x", "folder"),
        ("echo {{v}}", "a\0", "NUL"),
        pytest.param("echo {{v}}", "a" * 120_000, "write_file", id="long"),
    ],
)
def test_a_value_that_would_not_stay_text_is_refused(template, value, reason):
    with pytest.raises(TemplateError, match=reason):
        command(template, value)


def test_a_script_takes_values_only_as_arguments():
    assert "'args'" in next(unsafe("run_script", {"code": "print('{{v}}')"}))
    assert "eval" in next(unsafe("run_script", {"language": "bash", "code": 'eval "$1"', "args": ["{{v}}"]}))
    args, _ = render_arguments("run_script", {"code": "print(1)", "args": ["{{v}}"]}, {"v": "'\n"})
    assert args == {"code": "print(1)", "args": ["'\n"]}
