"""Tool search for deployments that have none of their own. It is offered only when there are many tools."""

import math
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Annotated, TypedDict

from toolloop.settings import Settings
from toolloop.tools import signatures
from toolloop.tools.base import Tool, ToolCall
from toolloop.tools.function import tool

SEARCH_TOOLS = "search_tools"
_RESULTS = 8


class Found(TypedDict):
    name: str
    description: str
    signature: str


class Results(TypedDict):
    tools: list[Found]
    # Where nothing matched: the areas that there are tools for.
    areas: list[str]


@tool(name=SEARCH_TOOLS, callers="direct")
def search_tools(query: Annotated[str, "A few keywords for the data or the action."], call: ToolCall) -> Results:
    """Find more tools. Most of the company's tools are hidden until a search finds them; then you can call them."""
    wanted, vocabulary = _words(query), call.app.shared(_vocabularies)
    matches = {name: vocabulary(known) & wanted for name, known in call.tools.items()}
    frequency = Counter(word for words in matches.values() for word in words)

    def score(name: str) -> float:
        in_name = _words(name)
        return sum(math.log(1 + len(matches) / frequency[word]) * (1 + (word in in_name)) for word in matches[name])

    best = sorted(filter(matches.get, matches), key=lambda name: (name not in query.split(), -score(name), len(name)))
    found = [call.tools[name] for name in best[:_RESULTS]]
    return {
        "tools": [{"name": t.name, "description": t.description, "signature": signatures.signature(t)} for t in found],
        "areas": [] if found else sorted({known.group for known in call.tools.values()} - {""}),
    }


def _vocabularies(_: Settings) -> Callable[[Tool], set[str]]:
    return cache(lambda known: _words(f"{known.name} {known.group} {known.description}"))


def _words(text: str) -> set[str]:
    """Names are split at capitals, plurals are folded, and scripts without spaces are read as pairs of characters."""
    latin = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", text)}
    others = re.findall(r"[^\W\x00-\x7f]+", text)
    pairs = {run[start : start + 2] for run in others for start in range(max(len(run) - 1, 1))}
    return {re.sub(r"(?<=...)(ies|es|s|e|y)$", "", word) for word in latin} | pairs
