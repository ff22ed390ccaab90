"""Arguments that name a thing, which read the same in every command."""

from typing import Annotated

import typer

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's name, or PROJECT/NAME.")]
ChannelName = Annotated[str, typer.Argument(metavar="CHANNEL", help="A channel's name.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model connection's name.")]
NewName = Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")]
PluginName = Annotated[str, typer.Argument(metavar="PLUGIN", help="An installed plugin's name.")]
ProjectName = Annotated[str, typer.Argument(metavar="PROJECT", help="A project's name.")]
ServerName = Annotated[str, typer.Argument(metavar="SERVER", help="An MCP server's name.")]
SkillName = Annotated[str, typer.Argument(metavar="SKILL", help="A skill's name.")]
SlotName = Annotated[str, typer.Argument(metavar="SLOT", help="A slot, such as memory; `pepe slot list` has all.")]
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="A tool's name; `pepe tools` has all.")]
