"""`/usage`"""

from typing import TYPE_CHECKING

from pepe.cli.console.status import cost
from pepe.supervisor.store.ledger import Sums
from pepe.supervisor.usage import money

if TYPE_CHECKING:
    from pepe.cli.console.chat import Chat


async def usage(chat: "Chat", argument: str) -> None:
    from pepe.supervisor.usage.export import doubts

    accounts, config, agent = chat.services.accounts, chat.services.file.current(), chat.talk.agent
    session = await accounts.of_session(agent.id, chat.talk.session.key)
    month = await accounts.of_month(config, agent.project)
    currency = config.document.currency
    chat.screen.table(
        ("", "calls", "input", "cached", "output", f"cost {currency}"),
        [("this session", *_cells(session)), (f"project {agent.project.name}, this month", *_cells(month))],
    )
    standing = accounts.standing(config, agent.project)
    if (budget := standing.terms.limits.budget) is not None:
        chat.screen.note(f"Budget: {money.rounded(standing.spent.amount)} of {money.exact(budget)} {currency} spent.")
    for doubt in doubts(session):
        chat.screen.note(doubt)


def _cells(sums: Sums) -> list[str]:
    counts = sums.calls, sums.input_tokens, sums.cached_tokens, sums.output_tokens
    return [*(f"{count:,}" for count in counts), cost(sums)]
