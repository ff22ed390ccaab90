"""Reading a plugin's log back. It is apart from the writing, which every run imports."""

from contextlib import suppress

from pepe.protocol.tools import MCP_PLUGIN
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.mcp import require_server
from pepe.supervisor.config.values import SERVER_NAME
from pepe.supervisor.plugins import source


def read_log(file: ConfigFile, name: str) -> str:
    """All that is kept for a plugin, or for the MCP server `mcp.NAME`."""
    path, text = file.home.plugin_log(name), ""
    if name.startswith(MCP_PLUGIN):
        server = name.removeprefix(MCP_PLUGIN)
        # A server that failed to be added has a log and no entry.
        if not (SERVER_NAME.fullmatch(server) and path.exists()):
            require_server(file.current(), server)
    elif not (source.is_name(name) and path.exists()):
        source.require(file.home, name)
    for part in (path.with_suffix(".log.1"), path):
        with suppress(FileNotFoundError):
            text += part.read_text("utf-8", "replace")
    return text
