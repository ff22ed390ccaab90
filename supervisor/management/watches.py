"""The tool with which an agent keeps its own watches."""

from typing import Any

from pepe.protocol.errors import ToolError
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.config.view import Scope
from pepe.supervisor.management.authority import acting, needed, one_of
from pepe.supervisor.management.inspection import as_text
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.tools.tool import Output, ToolContext

_ACTIONS = ("create", "list", "pause", "resume", "cancel")
# What a check found is left out: it is outside text, and listing would taint every run that asked.
_LISTED = ("id", "description", "status", "trigger", "interval_s", "checks", "delivery")
_COMPOSE = "Say briefly what has happened."


async def watch(
    ctx: ToolContext,
    action: str,
    id: str | None = None,
    description: str | None = None,
    trigger: str | None = None,
    probe_command: str | None = None,
    probe_contains: str | None = None,
    check_prompt: str | None = None,
    notify: str | None = None,
    message: str | None = None,
    compose_prompt: str | None = None,
    interval_s: int | None = None,
    deliver: str | None = None,
) -> Output:
    """Tell the user once when something happens, by checking in the background.

    Args:
        action: create, list, pause, resume or cancel.
        trigger: probe (probe_command exits 0, or prints probe_contains) or agent (you answer check_prompt; costly).
        notify: template (sends message) or agent (you write it from compose_prompt).
        deliver: here (this chat, the default on a channel), log, or PROVIDER:CHAT.
    """
    from pepe.supervisor.delivery import targets
    from pepe.supervisor.schedule import watches
    from pepe.supervisor.store.watches import Terms

    services = ctx.slots.services
    agent = acting(ctx, services.file.current())
    if one_of(action, "action", _ACTIONS) == "list":
        own = [item for _, item in watches.listed(services, Scope.of(agent))]
        shown: list[dict[str, Any]] = []
        for item in own:
            fields = watches.described(services, agent, item)
            shown.append({key: fields[key] for key in _LISTED} | {"failing": item.state.troubles > 0})
        tainted = any(item.terms.outside for item in own)
        return Output(as_text(ctx, shown), outside=Outside("watches") if tainted else None)
    if action == "create":
        trigger = one_of(trigger or ("agent" if check_prompt else "probe"), "trigger", ("probe", "agent"))
        notify = one_of(notify or ("agent" if compose_prompt else "template"), "notify", ("template", "agent"))
        probes = trigger == "probe"
        terms = Terms(
            needed(description, "description", action),
            probe_command=needed(probe_command, "probe_command", "A probe") if probes else None,
            probe_contains=(probe_contains or None) if probes else None,
            check_prompt=None if probes else needed(check_prompt, "check_prompt", "An agent's check"),
            message=message or None,
            compose_prompt=(compose_prompt or _COMPOSE) if notify == "agent" else None,
            interval_s=interval_s,
            deliver=targets.for_turn(services, agent, deliver, ctx.request.chat, ctx.request.sender),
            by_chat=True,
            outside=tuple(sorted({outside.source for outside in ctx.taint.sources})),
        )
        written = repr(terms)
        if token := next((token for token in ctx.session.vault.values if token in written), None):
            raise ToolError(f"{token} has its meaning only in this conversation, so a watch cannot hold it.")
        made = await watches.add(services, agent, terms)
        to = made.terms.deliver
        where = "`pepe watch list` will show what it says" if to == targets.LOG else f"What it says goes to {to}"
        said = f"Watch {made.id} is checked every {made.terms.interval_s} s. {where}."
    else:
        _, found = watches.find(services, Scope.of(agent), needed(id, "id", action))
        if not found.terms.by_chat:
            command = f"pepe watch {action} {found.id}"
            raise ToolError(f"The operator added that watch, so only the operator can {action} it: `{command}`.")
        change = {"pause": watches.pause, "resume": watches.resume, "cancel": watches.cancel}[action]
        said = f"Watch {found.id} is {(await change(services, found)).state.status}."
    if action in ("create", "resume") and not services.presence.is_here(SERVER):
        said += " No `pepe serve` is running, so nothing checks it until one is. Tell the user."
    return Output(said)
