"""Plugins and MCP servers: what each offers, what it may do, and how it has fared."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any
from urllib.parse import urlsplit

from starlette.responses import Response

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.tools import MCP_PLUGIN
from pepe.supervisor.config.plugin_schema import Grants
from pepe.supervisor.config.secrets import is_reference
from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Form
from pepe.supervisor.dashboard.pages.plugins_forms import Place
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import NotFound, Notice, Visit
from pepe.supervisor.installing import condition, granting, wording
from pepe.supervisor.installing.grants import beyond, widened, written
from pepe.supervisor.installing.settings import Change, configure
from pepe.supervisor.installing.sources import bundled_plugins
from pepe.supervisor.installing.standing import Standing, standing
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.log_reading import read_log
from pepe.supervisor.plugins.terms import fingerprint

_LOG_LINES = 200


@dataclass(frozen=True)
class Row:
    listing: Listing
    troubles: list[str]
    uses: list[condition.Use]
    waiting: int = 0


async def listing(visit: Visit) -> Response:
    found = await visit.services.catalog.listings(visit.config, recheck=False)
    return await asyncio.to_thread(_listing, visit, found)


def _listing(visit: Visit, found: list[Listing]) -> Response:
    config, services = visit.config, visit.services
    services.secrets.learn_from(config)
    plugins, servers = paged(visit, found), paged(visit, list(config.document.mcp.items()), "servers")
    heard = [services.catalog.servers.last_heard(name, entry, config.project()) for name, entry in servers.items]
    uses = condition.uses(config, found)

    def row(item: Listing) -> Row:
        try:
            waiting = len(wording.in_words(standing(services.file.home, config, item.name).not_granted))
        except UsageError:
            waiting = 0  # a server has no manifest, and code that cannot be read has its troubles
        return Row(item, _troubles(visit, config, item, config.projects), uses[item.name], waiting)

    return visit.page(
        "plugins/list.html",
        plugins=plugins,
        servers=servers,
        plugin_rows=[row(item) for item in plugins.items],
        server_rows=[row(item) for item in heard],
        bundled=list(bundled_plugins()),
        strays=source.strays(services.file.home),
    )


def _troubles(visit: Visit, config: Config, item: Listing, projects: Sequence[Project]) -> list[str]:
    held = condition.hindrances(visit.services, config, item.name, projects)
    return [visit.services.secrets.mask(text) for text in condition.troubles(item, held)]


def _standing(place: Place) -> Standing:
    home = place.visit.services.file.home
    if not (source.is_name(place.name) and source.path_of(home, place.name)):
        raise NotFound("There is no such plugin. It may have been removed.")
    return standing(home, place.visit.config, place.name, place.project)


def _parts(grants: Grants) -> dict[str, Grants]:
    """Each under a key that stands for just that grant, which is how a form names what it showed."""
    return {fingerprint(written(part)): part for part in wording.one_by_one(grants)}


def _lines(grants: Grants) -> dict[str, str]:
    return {key: wording.in_words(part)[0] for key, part in _parts(grants).items()}


async def plugin(visit: Visit, failed: Form | None = None) -> Response:
    place = await asyncio.to_thread(Place.of, visit)
    if place.name.startswith(MCP_PLUGIN):
        return await asyncio.to_thread(_server, place)
    now = await asyncio.to_thread(_standing, place)
    found = await visit.services.catalog.listings(visit.config, recheck=False)
    if (item := next((item for item in found if item.name == place.name), None)) is None:
        raise NotFound("There is no such plugin. It may have been removed.")
    return await asyncio.to_thread(_plugin, place, now, item, failed)


def _plugin(place: Place, now: Standing, item: Listing, failed: Form | None) -> Response:
    def shown(form: Form) -> Form:
        return failed if failed and failed.name == form.name else form

    wishes, scope = (
        beyond(now.manifest.wishes, now.granted),
        f" --project {place.project.name}" if place.project else "",
    )
    return place.visit.page(
        "plugins/plugin.html",
        failed.status if failed else 200,
        now=now,
        own=place.own(place.visit.config),
        granted=_lines(now.granted) | ({"unconfined": wording.UNCONFINED} if now.entry.allow_unconfined else {}),
        asked=_lines(now.not_granted),
        wishes=wording.in_words(wishes),
        wish_command=f"pepe plugin grant {now.name}{scope} {wording.as_flags(wishes)}",
        settings=shown(place.settings_form()),
        secrets={name: shown(place.secret_form(name)) for name in now.secrets},
        **_shared(place, item),
    )


def _server(place: Place) -> Response:
    visit, name = place.visit, place.name.removeprefix(MCP_PLUGIN)
    if (entry := visit.config.document.mcp.get(name)) is None:
        raise NotFound("There is no such MCP server. It may have been removed.")
    item = visit.services.catalog.servers.last_heard(name, entry, place.project or visit.config.project())
    # Arguments, and a URL's path and query, often hold a key.
    target = entry.command or urlsplit(entry.url or "").hostname or "A URL behind a reference"
    abilities = list(wording.server_abilities(entry))
    return visit.page("plugins/server.html", name=name, target=target, abilities=abilities, **_shared(place, item))


def _shared(place: Place, item: Listing) -> dict[str, Any]:
    visit, config = place.visit, place.visit.config
    return {
        **_failures(place),
        "item": item,
        "troubles": _troubles(visit, config, item, [place.project] if place.project else config.projects),
        "tools": paged(visit, item.offers.tools, "tools", 20),
        "uses": paged(visit, condition.uses(config, [item])[item.name], "uses", 10),
    }


def _failures(place: Place) -> dict[str, Any]:
    visit = place.visit
    return {
        "place": place,
        "mask": visit.services.secrets.mask,
        "projects": choices.projects(visit.config, "The installation"),
        "failures": paged(visit, visit.services.plugins.health.records.failures(place.name, place.project_id), size=10),
    }


def failures(visit: Visit) -> Response:
    """Apart, so that an open page does not have the code hashed at each refresh."""
    return visit.page("plugins/failures.html", **_failures(Place.of(visit)))


def grant(visit: Visit) -> Response:
    place = Place.of(visit)
    asks, keys = _parts(_standing(place).manifest.asks), [str(key) for key in visit.posted.getlist("grant")]
    try:
        if not keys:
            raise UsageError("Nothing was granted, as nothing was ticked.")
        if not asks.keys() >= set(keys):
            raise UsageError(f"Nothing was granted, as {place.name} has changed meanwhile. See what it asks for now.")
        more = reduce(widened, (asks[key] for key in keys))
        granting.grant(visit.services.file, place.name, place.project_id, more, shown=visit.value("sha256"))
    except PepeError as error:
        visit.tell(Notice("bad", str(error)))
        return visit.done(place.url())
    apart = () if place.project else _standing(place).own_grants
    warnings = [f"These projects have grants of their own, and did not get that: {', '.join(apart)}."] if apart else []
    return visit.done(place.url(), f"{place.name} may now {'; '.join(wording.in_words(more))}.", warnings)


def revoke(visit: Visit) -> Response:
    place, key = Place.of(visit), visit.value("grant")
    less = None if key == "all" else _parts(_standing(place).granted).get(key, Grants())
    unconfined = key == "unconfined"
    if (less is not None and not (written(less) or unconfined)) or not granting.revoke(
        visit.services.file, place.name, place.project_id, less, allow_unconfined=unconfined
    ):
        return visit.done(place.url(), warnings=[f"{place.name} had no such grant, so nothing was taken from it."])
    try:
        granting.check_out_of_reach(place.name, _standing(place).granted, less or Grants())
    except PepeError as error:
        return visit.done(place.url(), warnings=[str(error)])
    return visit.done(place.url(), "Revoked. Below is what it may still do.")


async def save_settings(visit: Visit) -> Response:
    def save() -> Response | Form:
        place = Place.of(visit)
        _standing(place)
        if (form := place.settings_form()).bind(visit):
            change = place.change(form, visit.config)

            def stored(config: Config) -> dict[str, str]:
                if form.values["key"] in place.own(config).settings:
                    raise UsageError(f"The setting {form.values['key']!r} was added meanwhile.")
                return place.settings(config)

            if not form.changes:
                return visit.done(place.url(), "Nothing was changed.")
            if not form.failed:
                with form.blaming():
                    configure(form.guarded(visit.services.file, stored), place.name, place.project_id, change)
                    return visit.done(place.url(), "Saved.")
        return form

    outcome = await asyncio.to_thread(save)
    return await plugin(visit, outcome) if isinstance(outcome, Form) else outcome


async def bind(visit: Visit) -> Response:
    def save() -> Response | Form:
        place, name = Place.of(visit), visit.param("secret")
        if name not in (now := _standing(place)).secrets:
            raise NotFound(f"{place.name} has no such secret any more, so nothing was saved.")
        if (form := place.secret_form(name)).bind(visit):
            text = form.values["secret"]
            change = Change(references={name: text}) if is_reference(text) else Change(values={name: text})
            with form.blaming("secret"):
                file = form.guarded(visit.services.file, lambda config: place.binding(name, config))
                configure(file, place.name, place.project_id, change)
                warnings = [] if name in now.granted.secrets else [f"{name} is bound but not granted."]
                return visit.done(place.url(), f"Saved {name}.", warnings)
            # An error may quote what it takes for a variable's name.
            form.errors = {field: said.replace(f"{{{text[1:]}}}", "{NAME}") for field, said in form.errors.items()}
        return form

    outcome = await asyncio.to_thread(save)
    return await plugin(visit, outcome) if isinstance(outcome, Form) else outcome


def unbind(visit: Visit) -> Response:
    place, name = Place.of(visit), visit.param("secret")

    def unchanged(config: Config) -> None:
        if place.binding(name, config)["secret"] != visit.value("was"):
            raise UsageError(f"{name} was changed meanwhile, so it was not removed.")

    configure(visit.services.file.guarded(unchanged), place.name, place.project_id, Change(unbind=[name]))
    return visit.done(place.url(), f"Removed {name}.")


def log(visit: Visit) -> Response:
    place = Place.of(visit)
    try:
        # Masked whole and anew: a secret can span lines, or have become known since it was written.
        lines = visit.services.secrets.mask(read_log(visit.services.file, place.name)).splitlines()
    except UsageError as error:
        raise NotFound(str(error)) from None
    return visit.page("plugins/log.html", place=place, page=paged(visit, lines[::-1], size=_LOG_LINES))


ROUTES = (
    get("/plugins", listing),
    get("/plugins/{name}", plugin),
    get("/plugins/{name}/failures", failures),
    get("/plugins/{name}/log", log),
    post("/plugins/{name}/grant", grant),
    post("/plugins/{name}/revoke", revoke),
    post("/plugins/{name}/settings", save_settings),
    post("/plugins/{name}/secrets/{secret}", bind),
    post("/plugins/{name}/secrets/{secret}/remove", unbind),
)
