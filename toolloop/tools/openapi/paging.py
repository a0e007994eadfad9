"""Following next-page links within one call. The model never names a link, so it cannot choose what is fetched."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

from toolloop import jsontext, limits, web
from toolloop.errors import ToolError
from toolloop.jsontext import Json
from toolloop.tools.openapi import headers, names
from toolloop.tools.openapi.channel import Channel
from toolloop.tools.openapi.hiding import Hidden
from toolloop.tools.openapi.request import Outgoing

FIELD = "incomplete"
PROPERTIES: Json = {FIELD: {"type": "string", "description": "Present if pages are missing: check it."}}
LINK_FIELDS = ("@odata.nextLink", "odata.nextLink", "@nextLink", "nextLink", "__next")

_HEADER_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^,"<])*)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^;\s]*))', re.IGNORECASE)
_POSITION = re.compile(r"page(_?(number|index|token))?|offset|skip(_?token)?|cursor|after")
_SIZE = re.compile(r"top|limit|per_?page|page_?size|max_?results")
# The rest is for the notice, the headers and what masking adds.
_ROOM = limits.TOOL_RESPONSE_BYTES - 128 * limits.KB


class Page:
    """A result, with its rows and its link found. Making one blocks."""

    def __init__(self, result: Json, reply: web.Reply, hidden: Hidden) -> None:
        links = (_holder(result).get(name) for name in LINK_FIELDS)
        self.body_link = next((link for link in links if link and isinstance(link, str)), "")
        self.link = self.body_link or _header_link(reply.headers.get("link", ""))
        self.result: Json = hidden.in_links(result)
        self.holder = _holder(self.result)
        lists = [name for name, value in self.holder.items() if isinstance(value, list)]
        usual = [name for name in ("value", "results", "items", "data") if name in lists]
        self.rows_field = usual[0] if usual else lists[0] if len(lists) == 1 else ""
        self.rows: list[Any] = self.holder.get(self.rows_field, []) if self.rows_field else []
        self.size = len(jsontext.dumps(self.result).encode(errors="replace"))
        self.fingerprint = hash(reply.body)

    def alone(self, reason: str) -> Json:
        """The result, which says so if there are further pages."""
        return _incomplete(self.result, reason) if self.link else self.result


class _Stop(Exception):
    """Why the next page is not read."""


@dataclass(frozen=True)
class Pager:
    channel: Channel
    request: Outgoing
    read: Callable[[web.Reply], Page]
    hidden: Hidden
    max_pages: int
    # In loop time.
    deadline: float

    async def gather(self, first: Page) -> Json:
        """The first page with the rows of all pages, or of as many as could be read and a notice."""
        pages, url = [first], self.channel.base_url + self.request.path
        visited: set[str] = set()
        try:
            while pages[-1].link:
                self._check_wanted(pages)
                visited.add(_address(url))
                if _address(url := self._next_url(url, pages[-1])) in visited:
                    raise _Stop("the link to the next page leads back to an earlier one")
                pages.append(_checked(await self._fetch(url), pages))
        except _Stop as reason:
            return _incomplete(_joined(pages), str(reason))
        return _joined(pages)

    def _check_wanted(self, pages: list[Page]) -> None:
        if not pages[0].rows_field:
            raise _Stop("the reply has no one list that further pages could be added to")
        if len(pages) >= self.max_pages:
            raise _Stop(f"a call reads at most {self.max_pages} pages, so narrow the query")
        for name, value in self.request.chosen_query:
            # A caller that turns the pages itself would get each row many times.
            if _POSITION.fullmatch(names.folded(name)):
                raise _Stop(f"the call chose its page with {name}, so ask for the next, or leave {name} out for all")
            rows = sum(len(page.rows) for page in pages)
            if _SIZE.fullmatch(names.folded(name)) and value.isdecimal() and rows >= float(value):
                raise _Stop(f"the call has the {rows} rows that {name} allows, so leave {name} out for all")

    def _next_url(self, url: str, page: Page) -> str:
        if not (target := self.channel.target(url, page.link)):
            raise _Stop("the link to the next page is not on the API's own scheme, host and port")
        path, _, query = target.partition("?")
        own, steps = _steps(urlsplit(self.channel.base_url + self.request.path).path), _steps(path)
        # A link in a body may be data that the model once wrote. Only the server writes a header.
        must_stay = page.body_link or self.request.has_fixed_path
        if must_stay and steps != own:
            raise _Stop("the link to the next page leaves this operation's path")
        closed = {names.folded(unquote_plus(pair.partition("=")[0])) for pair in self.request.fixed_query}
        kept = [pair for pair in query.split("&") if not names.is_among(unquote_plus(pair.partition("=")[0]), closed)]
        query = "&".join(filter(None, (*kept, *self.request.fixed_query)))
        return self.channel.url(f"{path}?{query}" if query else path)

    async def _fetch(self, url: str) -> Page:
        try:
            async with asyncio.timeout_at(self.deadline):
                reply = await self.channel.send("GET", url, self.request.headers, **self.request.content)
                if reply.status == 202:
                    raise _Stop("the next page was not ready")
                return await asyncio.to_thread(self.read, reply)
        except TimeoutError:
            raise _Stop("the call's time ran out, so narrow the query") from None
        except ToolError as fault:
            raise _Stop(f"the next page failed ({self.hidden.in_text(fault.message)})") from None


def _checked(page: Page, earlier: list[Page]) -> Page:
    if page.rows_field != earlier[0].rows_field:
        raise _Stop("the next page does not hold the same list")
    if page.rows and any(page.fingerprint == other.fingerprint for other in earlier):
        raise _Stop("the next page repeats an earlier one")
    if page.size + sum(other.size for other in earlier) > _ROOM:
        raise _Stop(f"a result holds at most {limits.TOOL_RESPONSE_BYTES // limits.MB} MB, so narrow the query")
    return page


def _joined(pages: list[Page]) -> Json:
    first, last = pages[0], pages[-1]
    if first is last:
        return first.result
    # The last page says where the list goes on, and no page's ETag stands for the whole.
    shown = last.result.pop(headers.FIELD, {})
    first.result.pop(headers.FIELD, None)
    shown = {name: value for name, value in shown.items() if name != "ETag"} if isinstance(shown, dict) else shown
    for name in LINK_FIELDS:
        first.holder.pop(name, None)
    first.holder |= {name: value for name, value in last.holder.items() if name not in first.holder}
    first.holder[first.rows_field] = [row for page in pages for row in page.rows]
    return ({headers.FIELD: shown} if shown else {}) | first.result


def _incomplete(result: Json, reason: str) -> Json:
    # It comes first, because the model sees only the beginning of a long result.
    return {names.unique(FIELD, result): f"There are more pages, which were not read: {reason}."} | result


def _holder(result: Json) -> Json:
    """The object that has the rows: within our own `result`, and within the `d` of OData 2."""
    for wrapper in ("result", "d"):
        if isinstance(inner := result.get(wrapper), dict) and not result.keys() & set(LINK_FIELDS):
            result = inner
    return result


def _header_link(header: str) -> str:
    for link, parameters in _HEADER_LINK.findall(header):
        if (relation := _RELATION.search(parameters)) and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(link)
    return ""


def _steps(path: str) -> list[str]:
    return [step for step in re.split(r"[/\\]", unquote(unquote(path)).lower()) if step]


def _address(url: str) -> str:
    parts = urlsplit(url)
    return f"{unquote(parts.path)}?{sorted(parse_qsl(parts.query))}"
