"""Changing the MCP servers in the config."""

from pydantic import ValidationError

from pepe.protocol.errors import UsageError, suggest
from pepe.supervisor.config.file import ConfigFile, Guard, unguarded
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.plugin_schema import McpEntry
from pepe.supervisor.config.values import SERVER_NAME, SERVER_NAME_RULE
from pepe.supervisor.config.view import Config


def require_server(config: Config, name: str) -> McpEntry:
    if entry := config.document.mcp.get(name):
        return entry
    raise UsageError(f"There is no MCP server {name!r}.{suggest(name, config.document.mcp)} See `pepe mcp list`.")


def checked_server(config: Config, name: str, fields: Raw) -> McpEntry:
    """Raises UsageError."""
    if not SERVER_NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name an MCP server: {SERVER_NAME_RULE}.")
    if twin := next((other for other in config.document.mcp if other != name and other.lower() == name.lower()), None):
        raise UsageError(f"{name!r} differs only by case from the MCP server {twin}. Use that spelling.")
    try:
        return McpEntry.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(step) for step in problem["loc"] if step != "[key]")
        fix = problem["msg"].removeprefix("Value error, ")
        # Not chained: pydantic's own message quotes the input, which may hold a key.
        raise UsageError(f"{name} was not added: {f'{place} is wrong; ' if place else ''}{fix}.") from None


def save_server(file: ConfigFile, name: str, fields: Raw, guard: Guard = unguarded) -> None:
    with file.edit(guard) as draft:
        checked_server(draft.before, name, fields)
        draft.section("mcp")[name] = fields


def delete_server(file: ConfigFile, name: str, guard: Guard = unguarded) -> None:
    with file.edit(guard) as draft:
        require_server(draft.before, name)
        del draft.section("mcp")[name]
