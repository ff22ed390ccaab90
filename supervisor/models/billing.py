"""The tokens that a provider may bill for a request, from its own counts where they make sense."""

from pepe.supervisor.models.answer import Answer
from pepe.supervisor.models.faults import Fault, Kind
from pepe.supervisor.models.meter import Attempt, Tokens

# Some gateways send these inside an HTTP 200, though no model has run.
_TURNED_DOWN = (Kind.RATE_LIMIT, Kind.NO_CREDIT, Kind.OVERFLOW, Kind.REFUSED)


def of_whole(attempt: Attempt, answer: Answer, message_tokens: int) -> Tokens:
    counts = answer.counts
    written = counts.output or max(message_tokens, answer.estimated_tokens)
    return _tokens(attempt, answer, written, estimated=counts.input is None or (counts.output is None and written > 0))


def of_broken(attempt: Attempt, answer: Answer, ending: BaseException) -> Tokens | None:
    """None if no model can have run."""
    kind = ending.kind if isinstance(ending, Fault) else None
    began = answer.characters or answer.counts.input or kind is Kind.MISTAKE
    if not began and (not attempt.delivered or kind in _TURNED_DOWN):
        return None
    # A count that came early in the stream says little of what followed.
    return _tokens(attempt, answer, max(answer.counts.output or 0, answer.estimated_tokens), estimated=True)


def _tokens(attempt: Attempt, answer: Answer, written: int, *, estimated: bool) -> Tokens:
    read, cached = answer.counts.input, answer.counts.cached
    # Cached tokens are cheaper, so a count that cannot be true earns no discount.
    return Tokens(read or attempt.likely.input, written, cached if cached <= (read or 0) else 0, estimated)
