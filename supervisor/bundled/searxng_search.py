# /// script
# [tool.pepe]
# # The instance is the operator's, who grants its host. The secret goes there, and only if it is bound.
# secrets = { SEARXNG_TOKEN = { header = "Authorization" } }
# ///
"""Web search with a SearXNG instance."""

from typing import Any
from urllib.parse import urlsplit

name = "searxng_search"
slot = "web_search"

_SETTINGS = ("categories", "engines", "language", "safesearch", "time_range")
_SET_URL = f"pepe plugin config {name} --set url=URL"
_REFUSALS = {
    401: f"It wants a login: pepe plugin config {name} --secret SEARXNG_TOKEN=REFERENCE, "
    "with --set user=NAME if that is a password.",
    403: "Add json to search.formats in its settings.yml, and restart it.",
    404: f"Check its address: {_SET_URL}",
    429: "Its limiter takes Pepe for a bot. Add this machine to pass_ip in its limiter.toml, or turn the limiter off.",
}


def search(query: str, opts: dict[str, Any], ctx: Any) -> list[dict[str, str]]:
    endpoint = _endpoint(ctx.settings.get("url"))
    if not query.strip():
        return []
    parameters = {key: _listed(ctx.settings[key]) for key in _SETTINGS if key in ctx.settings}
    response = ctx.http.get(endpoint, params={**parameters, "q": query, "format": "json"}, timeout=15, **_login(ctx))
    if response.is_redirect:
        raise RuntimeError(f"SearXNG redirects the search. If it has moved, give its new address: {_SET_URL}")
    if response.status_code != 200:
        advice = _REFUSALS.get(response.status_code, "See its log.")
        raise RuntimeError(f"SearXNG answered with status {response.status_code}. {advice}")
    try:
        answer = response.json()
        results = answer["results"]
    except (ValueError, LookupError, TypeError):
        raise RuntimeError(f"{endpoint} did not answer as SearXNG does. Check its address: {_SET_URL}") from None
    # Otherwise an instance that every engine has blocked would seem to have found nothing.
    if not results and (failed := answer.get("unresponsive_engines")):
        reasons = "; ".join(": ".join(map(str, engine)) for engine in failed[:5])
        raise RuntimeError(f"SearXNG has no results, and engines failed ({reasons}).")
    return [
        {"title": result.get("title") or "", "url": result["url"], "snippet": result.get("content") or ""}
        for result in results
        if result.get("url")
    ][: opts.get("limit") or 10]


def _endpoint(url: object) -> str:
    if not isinstance(url, str) or urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise RuntimeError(
            f"{name} needs the address of an instance. For one on this machine, run "
            f"`pepe plugin config {name} --set url=http://localhost:8080` and "
            f"`pepe plugin grant {name} --private-host localhost:8080`; a public one takes --host."
        )
    return url.rstrip("/").removesuffix("/search") + "/search"


def _listed(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _login(ctx: Any) -> dict[str, Any]:
    """SearXNG has no login of its own. This one is for a proxy in front of it."""
    try:
        secret = ctx.secret("SEARXNG_TOKEN")
    except PermissionError:
        return {}
    if user := ctx.settings.get("user"):
        return {"auth": (str(user), secret)}
    return {"headers": {"Authorization": f"Bearer {secret}"}}
