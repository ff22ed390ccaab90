"""Noticing a model that goes round in circles: the same calls with the same results, step after step."""

import json
import re
from collections import deque
from collections.abc import Sequence

from pepe.protocol.events import ToolResult
from pepe.supervisor.models.reply import Call

WARN_AT = 2
STOP_AT = 3
_LONGEST_CYCLE = 3
# Each saved result has a name of its own, which must not make equal results look different.
_SAVED_RESULT = re.compile(r"workspace/results/result-\w+\.txt")


class Repeats:
    def __init__(self) -> None:
        self._steps: deque[int] = deque(maxlen=_LONGEST_CYCLE * STOP_AT)

    def rounds(self, calls: Sequence[Call], results: Sequence[ToolResult]) -> int:
        """Add a step. Returns how many times in a row the latest cycle of steps has now come round."""
        asked = tuple((call.name, json.dumps(json.loads(call.arguments), sort_keys=True)) for call in calls)
        self._steps.appendleft(hash((asked, tuple(_SAVED_RESULT.sub("", result.output) for result in results))))
        steps = list(self._steps)
        return max(
            rounds
            for length in range(1, _LONGEST_CYCLE + 1)
            for rounds in range(1, STOP_AT + 1)
            if rounds == 1 or steps[: length * rounds] == steps[:length] * rounds
        )
