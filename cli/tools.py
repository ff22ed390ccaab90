"""`pepe tools`"""

from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.arguments import ToolName
from pepe.cli.asking import TerminalPerson
from pepe.cli.options import AsJson, ForAgent, ForProject, current_folder, json_argument
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError
from pepe.protocol.slots import BUILTIN
from pepe.protocol.text import one_line
from pepe.supervisor.permissions.gate import FREE
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import all_tools
from pepe.supervisor.turn.by_hand import call_tool
from pepe.supervisor.turn.request import TurnRequest

app = typer.Typer(help="List the tools that agents can be given, or try one.")


@app.callback(invoke_without_command=True)
def list_(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand:
        return
    tools = [
        {"source": tool.plugin or BUILTIN, "gate": "free" if name in FREE else "asks", **vars(tool.spec)}
        for name, tool in supervised(all_tools).items()
    ]
    if as_json:
        terminal.answer_json(tools)
    else:
        rows = ((tool["name"], tool["source"], tool["gate"], one_line(tool["description"], 70)) for tool in tools)
        terminal.table(("tool", "source", "gate", "description"), rows)


@app.command()
def call(
    name: ToolName,
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="Its arguments; - reads them from standard input.")
    ] = "{}",
    agent: ForAgent = None,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Run one tool without asking, and print what a model would be told."""
    given = json_argument(arguments)

    async def work(services: Services) -> None:
        request = TurnRequest("", agent, project, folder=current_folder(), person=TerminalPerson.find())
        watcher = Watcher(hidden=("tool_call", "tool_result", "slot_answered", "plugin_failed"))
        result = await call_tool(services, request, name, given, watcher)
        if as_json:
            terminal.answer_json(result.to_json())
        else:
            terminal.answer(result.output.removesuffix("\n"))
        if result.error:
            raise typer.Exit(PepeError.exit_code)

    supervised(work)
