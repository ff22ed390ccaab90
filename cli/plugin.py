"""`pepe plugin`"""

import typer

from pepe.cli import check, plugin_install, plugin_show, plugin_terms

app = typer.Typer(no_args_is_help=True, help="Install plugins, and decide what they may do.")

app.command()(plugin_install.install)
app.command("list")(plugin_show.list_)
app.command()(plugin_show.show)
app.command()(plugin_terms.grant)
app.command()(plugin_terms.revoke)
app.command()(plugin_terms.config)
app.command()(plugin_show.logs)
app.command()(plugin_install.update)
app.command()(plugin_install.rollback)
app.command()(plugin_install.remove)
app.command()(plugin_install.new)
app.command("check")(check.plugin_check)
