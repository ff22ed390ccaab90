"""The connection that a provider's usual variables imply, for a default project that has none written."""

from collections.abc import Mapping

from pepe.supervisor.config.entities import (
    Connection,
)
from pepe.supervisor.config.schema import ModelEntry


def connection_from(environ: Mapping[str, str]) -> Connection | None:
    if environ.get("OPENAI_API_KEY") or environ.get("OPENAI_BASE_URL"):
        name, base_url, model = "openai", "https://api.openai.com/v1", "gpt-5-mini"
    elif environ.get("OPENROUTER_API_KEY"):
        name, base_url, model = "openrouter", "https://openrouter.ai/api/v1", "openrouter/auto"
    else:
        return None
    prefix = name.upper()
    entry = ModelEntry.model_construct(
        base_url=f"${{{prefix}_BASE_URL}}" if environ.get(f"{prefix}_BASE_URL") else base_url,
        model=environ.get(f"{prefix}_MODEL") or model,
        api_key=f"${{{prefix}_API_KEY}}" if environ.get(f"{prefix}_API_KEY") else None,
    )
    return Connection(name, entry)
