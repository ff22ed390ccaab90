"""Channels: where agents answer on other platforms."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from starlette.responses import Response

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.channels import changes, describing, foresight, settings
from pepe.supervisor.channels.changes import Change
from pepe.supervisor.channels.trial import try_out
from pepe.supervisor.config.view import Agent, Channel
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form
from pepe.supervisor.dashboard.pages.channels_forms import SWITCHES, Editor, change_of, channel_with, for_new
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import NotFound, Notice, Visit
from pepe.supervisor.platforms.adapter import Setting
from pepe.supervisor.platforms.providers import BUILTIN, adapter_type


@dataclass(frozen=True)
class _Shown:
    channel: Channel
    agent: Agent | None
    standing: describing.Standing

    @property
    def platform(self) -> str:
        return _title(self.channel.provider)

    @property
    def answers(self) -> str:
        return describing.access(self.channel)

    @property
    def state(self) -> tuple[str, str]:
        """A label and its tone."""
        states = {
            ("disabled", ""): not self.channel.entry.enabled,
            ("no agent", "bad"): self.agent is None,
            ("polling fails", "bad"): self.standing.polling_trouble,
            ("sending is held up", "warn"): self.standing.queued and self.standing.last_error,
            ("answers nobody", "warn"): self.answers == "nobody",
        }
        return next(filter(states.get, states), ("enabled", "good"))


def listing(visit: Visit) -> Response:
    page = paged(visit, visit.config.channels)
    return visit.page("channels/list.html", page=page, rows=[_shown(visit, channel) for channel in page.items])


async def providers(visit: Visit) -> Response:
    found = await visit.services.catalog.listings(visit.config, recheck=False)
    plugins = [one.name for one in found if one.offers.channel is not None and one.name not in BUILTIN]
    builtin = {name: (_title(name), adapter_type(name).polls) for name in BUILTIN}
    return await asyncio.to_thread(visit.page, "channels/providers.html", builtin=builtin, plugins=plugins)


async def new(visit: Visit) -> Response:
    provider = visit.param("provider")
    form = await asyncio.to_thread(for_new, visit, provider, await _declared(visit, provider))
    if visit.request.method == "POST" and form.bind(visit):
        with form.blaming():
            agent, change = choices.agent_with(visit.config, form.values["agent"] or ""), change_of(form)
            change = replace(change, fields={**change.fields, "agent": agent.id})
            added = await changes.add(visit.services, provider, form.values["name"], change, project=agent.project.id)
        if not form.failed:
            place = url("channels", added.channel.id, added="1")
            done = visit.done(
                place, f"Added the channel {added.channel.handle}.", await _warnings(visit, added.channel)
            )
            # A secret that was made for it is in this response alone.
            return await _page(visit, added.channel, secret=added.secret) if added.secret else done
    page = partial(visit.page, "channels/new.html", form.status, form=form, provider=provider, title=_title(provider))
    return await asyncio.to_thread(page)


async def show(visit: Visit) -> Response:
    return await _page(visit, _channel(visit))


def state(visit: Visit) -> Response:
    return visit.page("channels/state.html", it=_shown(visit, _channel(visit)))


async def save(visit: Visit) -> Response:
    channel = _channel(visit)
    editor, _ = await _editor(visit, channel)
    if (form := await asyncio.to_thread(editor.form)).bind(visit):
        if (change := change_of(form)) == Change():
            return visit.done(url("channels", channel.id), "Nothing was changed.")
        with form.blaming():
            services = replace(visit.services, file=form.guarded(visit.services.file, editor.stored))
            channel = await changes.update(services, channel.id, change)
            warns = change.settings or change.fields.keys() & {"agent", "approvers"}
            return _done(visit, channel, "Updated", await _warnings(visit, channel) if warns else ())
    return await _page(visit, channel, form=form)


async def switch(verb: str, visit: Visit) -> Response:
    key, value, said = SWITCHES[verb]
    channel = await changes.update(visit.services, _channel(visit).id, Change({key: value}))
    return _done(visit, channel, said, await _warnings(visit, channel) if value else ())


def allow(visit: Visit) -> Response:
    channel = changes.allow(visit.services.file, _channel(visit).id, "allowed_senders", visit.value("sender"))
    return _done(visit, channel, "Updated")


async def test(visit: Visit) -> Response:
    channel = _channel(visit)
    if (form := _trial_form(channel)).bind(visit):
        with form.blaming():
            found = await try_out(visit.services, channel, to := form.values["to"])
            said = f"{found}\nSent a message to {to}." if to else found
            return visit.done(url("channels", channel.id), said, await _warnings(visit, channel))
    return await _page(visit, channel, trial=form)


async def remove(visit: Visit) -> Response:
    channel = await changes.remove(visit.services, _channel(visit).id)
    return visit.done(url("channels"), f"Removed the channel {channel.handle}.")


async def _page(
    visit: Visit, channel: Channel, form: Form | None = None, trial: Form | None = None, secret: str | None = None
) -> Response:
    editor, fault = await _editor(visit, channel)

    def rendered() -> Response:
        config, it, listening = visit.config, _shown(visit, channel), next(iter(visit.site.addresses), None)
        if fault:
            visit.tell(Notice("bad", fault))
        return visit.page(
            "channels/channel.html",
            422 if form or trial else 200,
            it=it,
            form=form or editor.form(),
            trial=trial or _trial_form(channel),
            secret=secret,
            webhook=describing.url_of(config, channel, listening),
            steps=foresight.next_steps(config, channel, listening),
            risk=foresight.risk_of_opening(it.agent) if it.agent else "",
        )

    return await asyncio.to_thread(rendered)


async def _editor(visit: Visit, channel: Channel) -> tuple[Editor, str | None]:
    """With the cause, if its plugin does not load. The rest can still be edited."""
    try:
        return Editor(
            visit, channel, await settings.declared_by(visit.services, channel.project, channel.provider)
        ), None
    except PepeError as error:
        return Editor(visit, channel, ()), str(error)


async def _declared(visit: Visit, provider: str) -> Sequence[Setting]:
    """For a new channel: in the chosen agent's project, or else in the first in which the provider can run."""
    config, faults = visit.config, []
    chosen = [agent.project for agent in config.answering if agent.id == visit.value("agent")]
    for project in (*chosen, *config.projects):
        try:
            return await settings.declared_by(visit.services, project, provider)
        except UsageError as error:
            faults.append(str(error))
    raise NotFound(faults[0])


async def _warnings(visit: Visit, channel: Channel) -> list[str]:
    """The change is made by now, so a failure here must not look like its failure."""
    try:
        return await foresight.warnings(visit.services, channel)
    except PepeError as error:
        return [str(error)]


def _trial_form(channel: Channel) -> Form:
    hint = f"Such as {adapter_type(channel.provider).chat_example}"
    help_ = "Left empty, only the credentials are tried."
    return Form("trial", [Field("to", "Send a message to this chat", help=help_, placeholder=hint)])


def _done(visit: Visit, channel: Channel, said: str, warnings: Sequence[str] = ()) -> Response:
    answers = f" It answers {describing.access(channel)}." if channel.entry.enabled else ""
    return visit.done(url("channels", channel.id), f"{said} the channel {channel.handle}.{answers}", warnings)


def _channel(visit: Visit) -> Channel:
    return channel_with(visit.config, visit.param("id"))


def _shown(visit: Visit, channel: Channel) -> _Shown:
    standing, mask = describing.standing(visit.services, channel), visit.services.secrets.mask
    trouble, error = standing.polling_trouble, standing.last_error
    masked = replace(standing, polling_trouble=trouble and mask(trouble), last_error=error and mask(error))
    return _Shown(channel, visit.config.agent_on(channel), masked)


def _title(provider: str) -> str:
    return "Webhook" if provider == "webhook" else adapter_type(provider).title if provider in BUILTIN else provider


# Adding has a path that no channel's id can be.
ROUTES = (
    get("/channels", listing),
    get("/channels/+", providers),
    get("/channels/+/{provider}", new),
    post("/channels/+/{provider}", new),
    get("/channels/{id}", show),
    post("/channels/{id}", save),
    get("/channels/{id}/state", state),
    post("/channels/{id}/allow", allow),
    post("/channels/{id}/test", test),
    post("/channels/{id}/remove", remove),
    *(post(f"/channels/{{id}}/{verb}", partial(switch, verb)) for verb in SWITCHES),
)
