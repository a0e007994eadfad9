"""Web search, through the provider that SEARCH_PROVIDER names."""

import html
import re
from typing import Any, TypedDict

from toolloop import ToolError, ToolUnavailable, jsontext, web
from toolloop.errors import ModelUnavailable, SettingsError
from toolloop.model.protocols import shapes
from toolloop.tools.base import App

_RESULTS = 8
_SNIPPET_CHARS = 600
_HIGHLIGHT = re.compile(r"</?(?:strong|b|em|span|mark)\b[^>]*>")

# Title, URL and snippet, as the provider gave them.
type Hit = tuple[Any, Any, Any]


class Page(TypedDict):
    name: str
    url: str
    snippet: str


async def search(text: str, app: App) -> list[Page]:
    providers = {"azure": _azure, "brave": _brave, "tavily": _tavily, "searxng": _searxng}
    provider = app.settings.choice("SEARCH_PROVIDER", tuple(providers))
    if not text.strip():
        raise ToolError("invalid_arguments", "search_text is empty.")
    try:
        hits = await providers[provider](text, app)
    except (AttributeError, KeyError, TypeError):
        raise ToolError("upstream_error", f"The reply is not from {provider}; check SEARCH_ENDPOINT.") from None
    pages: dict[str, Page] = {}
    for title, url, snippet in hits:
        if isinstance(url, str) and web.is_http(url):
            pages.setdefault(url, {"name": _plain(title) or url, "url": url, "snippet": _plain(snippet)})
    return list(pages.values())[:_RESULTS]


async def _azure(text: str, app: App) -> list[Hit]:
    """Azure offers its search only as a tool of a model request, whose citations are the results."""
    request = {
        "model": app.deployment.target.model,
        "instructions": "Search the web for the user's text. Report what each source says, citing it, in its language.",
        "input": text,
        "tools": [{"type": "web_search"}],
        "tool_choice": "required",
        "store": False,
    }
    try:
        output = (await app.deployment.connection.post("responses", request))["output"]
    except ModelUnavailable as fault:
        raise ToolUnavailable(fault.message, retry_after=fault.retry_after) from None
    if not any(item.get("type") == "web_search_call" for item in output):
        raise ToolUnavailable("The model answered without searching the web.")
    hits: list[Hit] = []
    for part in (part for item in output if item.get("type") == "message" for part in item["content"]):
        # A citation follows the passage that it supports.
        passage, position = "", 0
        for note in sorted(part.get("annotations") or (), key=lambda note: shapes.count(note, "start_index")):
            passage = part["text"][position : note.get("start_index")].strip(" \n.,;()。、") or passage
            position = shapes.count(note, "end_index")
            hits.append((note.get("title"), note.get("url"), passage[-_SNIPPET_CHARS:]))
    return hits


async def _brave(text: str, app: App) -> list[Hit]:
    if not (key := app.settings.text("SEARCH_API_KEY")):
        raise SettingsError("Brave search needs SEARCH_API_KEY.")
    url = _url(app, "https://api.search.brave.com", "/res/v1/web/search")
    headers = {"X-Subscription-Token": key, "Accept": "application/json"}
    # Brave refuses more than 50 words or 400 characters.
    query = {"q": " ".join(text.split()[:50])[:400], "count": _RESULTS, "text_decorations": "false"}
    reply = await web.fetch("Brave search", "GET", url, headers=headers, params=query)
    results = (reply.json().get("web") or {}).get("results") or ()
    return [(hit.get("title"), hit.get("url"), hit.get("description")) for hit in results]


async def _tavily(text: str, app: App) -> list[Hit]:
    key = app.settings.text("SEARCH_API_KEY")
    url = _url(app, "https://api.tavily.com", "/search")
    headers = {"Authorization": f"Bearer {key}"} if key else {"X-Tavily-Access-Mode": "keyless"}
    # Tavily refuses more than 400 characters.
    query = {"query": " ".join(text.split())[:400], "max_results": _RESULTS}
    reply = await web.fetch("Tavily", "POST", url, headers=headers, json=query)
    return [(hit.get("title"), hit.get("url"), hit.get("content")) for hit in reply.json()["results"]]


async def _searxng(text: str, app: App) -> list[Hit]:
    if not app.settings.text("SEARCH_ENDPOINT"):
        raise SettingsError("SearXNG needs SEARCH_ENDPOINT, the address of your instance.")
    reply = await web.fetch("SearXNG", "GET", _url(app, "", "/search"), params={"q": text, "format": "json"})
    if reply.status == 403:
        raise SettingsError("SearXNG refused the search; add json to search.formats in its settings.yml.")
    body = reply.json()
    # SearXNG reports its engines' failures in a success, which must not read as "nothing exists".
    if not body["results"] and body.get("unresponsive_engines"):
        raise ToolUnavailable("SearXNG's search engines did not respond.")
    return [(hit.get("title"), hit.get("url"), hit.get("content")) for hit in body["results"]]


def _url(app: App, usual: str, path: str) -> str:
    return (app.settings.url("SEARCH_ENDPOINT") or usual).removesuffix(path) + path


def _plain(text: Any) -> str:
    return jsontext.clip(" ".join(html.unescape(_HIGHLIGHT.sub("", str(text or ""))).split()), _SNIPPET_CHARS)
