# /// script
# [tool.pepe]
# hosts = ["api.search.brave.com"]
# secrets = { BRAVE_API_KEY = { hosts = ["api.search.brave.com"], header = "X-Subscription-Token" } }
# ///
"""Web search with the Brave Search API."""

import html
import re
import time
from typing import Any

name = "brave_search"
slot = "web_search"

_ENDPOINT = "https://api.search.brave.com/res/v1/web/search"
_SETTINGS = ("country", "search_lang", "safesearch", "freshness")
_BIND = f"pepe plugin config {name} --secret BRAVE_API_KEY=REFERENCE"
# Brave refuses a request that is over any of these.
_MOST_RESULTS = 20
_QUERY_WORDS = 50
_QUERY_CHARACTERS = 400
_LONGEST_WAIT = 2


def search(query: str, opts: dict[str, Any], ctx: Any) -> list[dict[str, str]]:
    if not (query := " ".join(query.split()[:_QUERY_WORDS])[:_QUERY_CHARACTERS]):
        return []
    count = min(opts.get("limit") or 10, _MOST_RESULTS)
    parameters = {key: ctx.settings[key] for key in _SETTINGS if key in ctx.settings}
    parameters |= {"q": query, "count": count, "result_filter": "web", "text_decorations": "false"}
    headers = {"Accept": "application/json", "Cache-Control": "no-cache"}
    headers["X-Subscription-Token"] = ctx.secret("BRAVE_API_KEY")
    response = ctx.http.get(_ENDPOINT, params=parameters, headers=headers, timeout=8)
    if response.status_code == 429 and (seconds := _seconds_to_wait(response.headers)) <= _LONGEST_WAIT:
        time.sleep(seconds)
        response = ctx.http.get(_ENDPOINT, params=parameters, headers=headers, timeout=8)
    if response.status_code != 200:
        raise RuntimeError(_refusal(response))
    results = (response.json().get("web") or {}).get("results") or []
    return [
        {"title": _plain(result.get("title")), "url": result["url"], "snippet": _plain(result.get("description"))}
        for result in results
        if result.get("url")
    ][:count]


def _seconds_to_wait(headers: Any) -> float:
    """Both headers list the plan's windows, such as a second and a month. Only those that are used up count."""
    remaining, resets = (re.findall(r"\d+", headers.get(f"X-RateLimit-{part}", "")) for part in ("Remaining", "Reset"))
    # A plan without a monthly quota reports that window as used up, with a limit of 0.
    limits = re.findall(r"\d+", headers.get("X-RateLimit-Limit", ""))
    windows = zip(limits, remaining, resets, strict=False)
    return max((int(reset) for limit, left, reset in windows if int(limit) and not int(left)), default=1)


def _refusal(response: Any) -> str:
    try:
        error = response.json()["error"]
        code, detail = str(error.get("code", "")), str(error.get("detail", ""))
    except (ValueError, LookupError, TypeError, AttributeError):
        code = detail = ""
    if response.status_code in (401, 403) or "TOKEN" in code:
        return f"Brave refused the API key. Bind a valid one: {_BIND}"
    if response.status_code == 429:
        return "Brave's rate limit or monthly quota for this key is used up. Wait, or change the plan."
    said = f": {detail[:200].rstrip('.')}" if detail else ""
    advice = f" Check the settings: pepe plugin show {name}" if response.status_code == 422 else ""
    return f"Brave answered with status {response.status_code}{said}.{advice}"


def _plain(text: str | None) -> str:
    return html.unescape(re.sub(r"</?strong>", "", text or ""))
