"""The tools that change what is installed. Their work is imported on need, since this loads at every start."""

from pepe.protocol.errors import ToolError
from pepe.supervisor.management.authority import needed, one_of
from pepe.supervisor.tools.tool import Output, ToolContext


async def manage_plugin(ctx: ToolContext, action: str, src: str | None = None, name: str | None = None) -> Output:
    """Manage plugins. One installed here runs confined, with no grants. Confirm a change with the user first.

    Args:
        action: list, scan (read src without running it), install or remove.
        src: A .py file, folder or .tar.gz in your folders, an https URL of such a file, or a bundled name.
        name: The plugin to remove.
    """
    from pepe.supervisor.management import plugins

    one_of(action, "action", ("list", "scan", "install", "remove"))
    if action == "list":
        return await plugins.listed(ctx)
    if action == "remove":
        return await plugins.remove(ctx, needed(name, "name", action))
    return await (plugins.scan if action == "scan" else plugins.install)(ctx, needed(src, "src", action))


async def manage_mcp(
    ctx: ToolContext,
    action: str,
    name: str | None = None,
    command: str | None = None,
    args: list[str] | None = None,
    env: list[str] | None = None,
    url: str | None = None,
    headers: list[str] | None = None,
    transport: str | None = None,
) -> Output:
    """Manage MCP servers. One added here gets no grants and no secrets. Confirm a change with the user first.

    Args:
        action: list, tools, add (with command or url) or remove.
        env: Each as NAME=VALUE.
        headers: Each as NAME: VALUE.
        transport: auto or streamable.
    """
    from pepe.supervisor.management import servers

    one_of(action, "action", ("list", "tools", "add", "remove"))
    if action == "list":
        return await servers.listed(ctx)
    name = needed(name, "name", action)
    if action != "add":
        return await (servers.tools if action == "tools" else servers.remove)(ctx, name)
    given = {
        "command": command,
        "args": args,
        "env": _pairs(env, "=", "env takes NAME=VALUE."),
        "url": url,
        "headers": _pairs(headers, ":", "headers takes NAME: VALUE."),
        "transport": transport,
    }
    return await servers.add(ctx, name, {key: value for key, value in given.items() if value})


def _pairs(given: list[str] | None, separator: str, usage: str) -> dict[str, str]:
    parts = [item.partition(separator) for item in given or ()]
    if not all(key.strip() and found for key, found, _ in parts):
        raise ToolError(usage)
    return {key.strip(): value.strip() for key, _, value in parts}
