"""Tool search for deployments that have none of their own. It is offered only when there are many tools."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, NotRequired, TypedDict

from toolloop.tools import areas
from toolloop.tools.base import Tool, ToolCall
from toolloop.tools.function import tool

SEARCH_TOOLS = "search_tools"
_RESULTS = 8
_AREAS_BYTES = 1000


class Found(TypedDict):
    # The rest is in the tool's definition, which the next request has.
    name: str


class Results(TypedDict):
    tools: list[Found]
    # Where nothing matched: how to search, and the areas that there are tools for.
    hint: NotRequired[str]
    areas: NotRequired[list[str]]


@tool(name=SEARCH_TOOLS, callers="direct")
def search_tools(query: Annotated[str, "A few keywords for the data or the action."], call: ToolCall) -> Results:
    """Find more tools. Most of the company's tools are hidden until a search finds them; then you can call them.
    Only the latest that you found or called stay among your tools. Search for a tool's exact name to get it back."""
    # Tools that are asked for by name come alone, so that no other takes their room.
    named = list(dict.fromkeys(query.replace(",", " ").split()))
    by_name = bool(named) and all(name in call.tools for name in named)
    if found := named if by_name else _ranked(query, call.tools):
        return {"tools": [{"name": name} for name in found[:_RESULTS]]}
    hint = f"Nothing matched. {areas.language_advice(call.tools.values())}"
    return {"tools": [], "hint": hint, "areas": areas.listed(call.tools.values(), _AREAS_BYTES)}


def _ranked(query: str, tools: Mapping[str, Tool]) -> list[str]:
    wanted = _words(query)
    matches = {name: _vocabulary(f"{name} {known.group} {known.description}") & wanted for name, known in tools.items()}
    frequency = Counter(word for words in matches.values() for word in words)

    def score(name: str) -> float:
        in_name = _vocabulary(name)
        return sum(math.log(1 + len(matches) / frequency[word]) * (1 + (word in in_name)) for word in matches[name])

    return sorted(filter(matches.get, matches), key=lambda name: (name not in query.split(), -score(name), len(name)))


# By text and bounded, because a server's tools can differ from run to run.
@lru_cache(16_384)
def _vocabulary(text: str) -> set[str]:
    return _words(text)


def _words(text: str) -> set[str]:
    """Names are split at capitals, plurals are folded, and scripts without spaces are read as pairs of characters."""
    latin = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", text)}
    others = re.findall(r"[^\W\x00-\x7f]+", text)
    pairs = {run[start : start + 2] for run in others for start in range(max(len(run) - 1, 1))}
    return {re.sub(r"(?<=...)(ies|es|s|e|y)$", "", word) for word in latin} | pairs
