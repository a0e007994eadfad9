"""Reading and erasing conversations."""

import asyncio

import azure.functions as func

from toolloop.api import bodies, paths
from toolloop.api.documents import ConversationQuery, DeletedDocument, PageQuery
from toolloop.errors import Refusal
from toolloop.journal import store
from toolloop.journal.entries import Head
from toolloop.journal.run import head_key
from toolloop.runs import conversations, erasure
from triggers.http import Request, not_found, respond


async def get_conversation(request: Request) -> func.HttpResponse:
    return respond(await conversations.document(*await _find(request), request.query(PageQuery)))


async def delete_conversation(request: Request) -> func.HttpResponse:
    conversation_id, generation = await _find(request)
    await erasure.erase(request.client, head_key(request.caller, conversation_id), generation)
    return respond(DeletedDocument(conversation_id, deleted=True))


# The Functions host may give /conversations to the route with the empty catch-all, so both routes read both forms.
get_conversation_by_query = get_conversation
delete_conversation_by_query = delete_conversation


async def _find(request: Request) -> tuple[str, str]:
    ids = _possible_ids(request)
    heads = await asyncio.gather(*(store.read(head_key(request.caller, possible), Head) for possible in ids))
    # Another reading is refused even if it alone exists: a repeated DELETE of a/b must not go on to erase a%2Fb.
    if not ids or any(heads[1:]):
        advice = "Send the ID in the query parameter conversation_id: /api/conversations?conversation_id=…"
        raise Refusal(409, "ambiguous_id", f"In a path, %2F can stand for a slash or for itself. {advice}")
    if heads[0] is None:
        raise not_found("conversation")
    return ids[0], heads[0].generation


def _possible_ids(request: Request) -> list[str]:
    if not (in_path := request.path("conversation_id")):
        return [request.query(ConversationQuery).conversation_id]
    if "conversation_id" in request.http.params:
        raise bodies.invalid("conversation_id is in both the path and the query; send one of them.")
    return paths.conversation_ids(in_path, request.http.url)
