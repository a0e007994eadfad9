from typing import Annotated, TypedDict

from activities.search.providers import Page, search
from toolloop import ToolCall, tool


class Results(TypedDict):
    results: list[Page]


async def _check(call: ToolCall) -> str:
    return f"{len(await search('Azure Functions', call.app))} results for a trial search."


# Azure's search is a model request of its own, and takes as long as one.
@tool(name="searchWeb", needs="SEARCH_PROVIDER", timeout=120, check=_check)
async def search_web(search_text: Annotated[str, "What to search for, in any language."], call: ToolCall) -> Results:
    """Search the web for current information. In your answer, give the URL of each result that you use."""
    pages = await search(search_text, call.app)
    for page in pages:
        call.cite(page["name"], page["url"])
    return {"results": pages}
