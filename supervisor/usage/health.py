"""What `pepe doctor` says of budgets and message limits."""

from collections.abc import Iterator
from typing import Literal

from pepe.supervisor.config.view import Config
from pepe.supervisor.store.caps import Cap, Refusal
from pepe.supervisor.usage.accounts import Accounts


def findings(accounts: Accounts, config: Config) -> Iterator[tuple[Literal["warning", "problem"], str]]:
    """Each is a level and a text. Every connection in sight counts, since `--model` or a plugin can choose any."""
    for project in config.projects:
        if project.entry.budget is None and project.entry.message_limit is None:
            continue
        standing = accounts.standing(config, project)
        terms, spent, messages = standing.terms, standing.spent.amount, standing.messages.amount
        if standing.tier == "dead":
            yield "problem", str(terms.refuse(Refusal(Cap.BUDGET, spent)))
        elif standing.tier != "normal":
            yield "warning", terms.alert(spent)
        if terms.limits.messages is not None and messages >= terms.limits.messages:
            yield "problem", str(terms.refuse(Refusal(Cap.MESSAGES, messages)))
        for connection in config.visible_connections(project):
            for warning in terms.unpriced(connection):
                yield "warning", warning
