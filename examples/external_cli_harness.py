"""A harness that hands the whole turn to another agent's command line.

It runs `my-agent-cli --prompt TEXT`, or the list in its `command` setting with the text added at the end.
"""

import subprocess

name = "external_cli_harness"
slot = "harness"


def run(agent, messages, opts, ctx):
    command = [*ctx.settings.get("command", ["my-agent-cli", "--prompt"]), messages[-1]["content"]]
    finished = subprocess.run(
        command,
        cwd=opts["cwd"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=opts["timeout_ms"] / 1000,
    )
    if finished.returncode:
        raise RuntimeError(f"{command[0]} exited with {finished.returncode}: {finished.stderr or finished.stdout}")
    answer = finished.stdout.strip()
    opts["on_event"](("assistant_delta", answer))
    return answer, [*messages, {"role": "assistant", "content": answer}]
