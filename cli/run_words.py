"""The arguments of `pepe run`: which is the agent, which the prompt, and which are files."""

import os
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Config


@dataclass(frozen=True)
class Words:
    agent: str | None
    prompt: str
    files: tuple[str, ...]


def check_count(words: list[str], literal: bool) -> None:
    if sum(literal or not _is_marked(word) for word in words) > 2:
        raise UsageError('Put the prompt in quotes: pepe run [AGENT] "your prompt"')


def sort_out(config: Config, project: str | None, words: list[str], folder: Path | None, literal: bool) -> Words:
    """If `literal`, no word is a file."""
    owner = config.project(project) if project is not None else None
    plain = [word for word in words if literal or not _is_marked(word)]
    marked = [word for word in words if word not in plain]
    named = len(plain) == 2 or (len(plain) == 1 and config.find_agent(plain[0], owner) is not None)
    prompt = "".join(plain[named:])
    # A prompt can start with @ too: "@bob", "@a.py is slow".
    prompts = [word for word in marked if (len(marked) == 1 or len(word.split()) > 1) and not _is_file(word, folder)]
    if prompts and len(plain) == named:
        prompt = prompts[-1]
        marked.remove(prompt)
    return Words(plain[0] if named else None, prompt, tuple(word[1:] for word in marked))


def _is_marked(word: str) -> bool:
    return word.startswith("@") and word != "@"


def _is_file(word: str, folder: Path | None) -> bool:
    path = os.path.join(folder or "", os.path.expanduser(word[1:]))
    return os.path.lexists(path) and not os.path.isdir(path)
