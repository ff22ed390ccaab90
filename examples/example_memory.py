"""A memory occupant that ranks lines by how many of the query's words they hold."""

import re

name = "example_memory"
slot = "memory"


def words(text):
    return set(re.findall(r"\w+", text.casefold()))


def search(agent_name, query, opts, ctx):
    wanted = words(query)
    hits = [
        {"file": file, "entry": line.strip(), "score": len(wanted & words(line)) / len(wanted)}
        for file, text in ctx.memory_files().items()
        for line in text.splitlines()
        if wanted & words(line)
    ]
    return sorted(hits, key=lambda hit: -hit["score"])[: opts.get("limit", 20)]
