"""Fetching a prompt from Langfuse's prompt management."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from pepe.protocol.messages import text_of
from pepe.protocol.text import well_formed
from pepe.supervisor.web import body
from pepe.supervisor.web.errors import WebError, bad_status

SECONDS = 3
KEY_VARIABLES = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
_CLOUD = "https://cloud.langfuse.com"


@dataclass(frozen=True)
class Account:
    base_url: str
    public_key: str
    secret_key: str

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Account":
        keys = {name: environ.get(name, "").strip() for name in KEY_VARIABLES}
        if unset := [name for name, value in keys.items() if not value]:
            raise WebError(f"{unset[0]} is not set")
        base_url = environ.get("LANGFUSE_BASE_URL", "").strip() or environ.get("LANGFUSE_HOST", "").strip() or _CLOUD
        return cls(base_url.rstrip("/"), *keys.values())


async def fetch_prompt(account: Account, name: str, most_bytes: int) -> str:
    """The version labelled `production`. Raises WebError, which holds nothing that the server wrote."""
    from pepe.supervisor.web.client import guarded_client, in_our_words

    url = f"{account.base_url}/api/public/v2/prompts/{quote(name, safe='')}"
    try:
        with in_our_words():
            # The operator chose the address, and no redirect is followed, so a private one will do.
            async with (
                asyncio.timeout(SECONDS),
                guarded_client(allows=lambda _: True) as client,
                client.stream("GET", url, auth=(account.public_key, account.secret_key)) as response,
            ):
                if not response.is_success:
                    raise bad_status(response.status_code)
                data = await body.read(response)
    except WebError as error:
        if isinstance(error.__cause__, TimeoutError):
            raise WebError(f"it gave no answer in {SECONDS} s") from None
        raise
    try:
        text = _text(json.loads(data)["prompt"])
    except (ValueError, RecursionError, LookupError, TypeError):
        raise WebError("its answer is not a prompt") from None
    if not text.strip():
        raise WebError("the prompt is empty")
    if len((text := well_formed(text)).encode()) > most_bytes:
        raise WebError(f"the prompt is over {most_bytes // 1024} KiB")
    return text


def _text(prompt: Any) -> str:
    """Of a chat prompt, the system message, or else the first."""
    if isinstance(prompt, str):
        return prompt
    messages = [item for item in prompt if isinstance(item, dict) and text_of(item)]
    return text_of(next((item for item in messages if item.get("role") == "system"), messages[0]))
