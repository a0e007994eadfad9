"""The API's routes, declared once: the triggers are registered from this table and described from it."""

from dataclasses import dataclass

from msgspec import Struct

from toolloop.api import documents as d


@dataclass(frozen=True)
class Operation:
    name: str
    method: str
    # Under /api/, in the Functions host's syntax: {*name} takes slashes too.
    route: str
    summary: str
    # None stands for a response with no fixed schema. Any route can also refuse with a 4xx ErrorDocument.
    responses: dict[int, type[Struct] | None]
    body: type[Struct] | None = None
    query: type[Struct] | None = None
    # Needs neither a key nor a sign-in.
    open: bool = False


def _run(*statuses: int) -> dict[int, type[Struct] | None]:
    return dict.fromkeys(statuses, d.RunDocument)


_APPROVAL = "runs/{run_id}/approvals/{approval_id}"
_CONVERSATION = "conversations/{*conversation_id}"

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("start_run", "POST", "runs", "Ask a question", _run(200, 201, 202, 422), d.RunRequest),
        # A connector can declare one POST a path, so its Start action needs a path of its own.
        Operation("detach_run", "POST", "detached-runs", "Start a run and answer at once", _run(201), d.RunRequest),
        Operation("get_run", "GET", "runs/{run_id}", "Read a run, whatever its status", _run(200)),
        Operation("wait_for_run", "POST", "runs/{run_id}/wait", "Wait for a run", _run(200, 202, 422), d.WaitRequest),
        Operation(
            "get_result",
            "GET",
            "runs/{run_id}/result",
            "Poll the Location of a run",
            _run(200, 202, 422),
            query=d.ResultQuery,
            open=True,
        ),
        Operation(
            "get_steps", "GET", "runs/{run_id}/steps", "Follow a run", {200: d.StepsDocument}, query=d.StepsQuery
        ),
        Operation("cancel_run", "POST", "runs/{run_id}/cancel", "Stop a run", _run(200)),
        Operation(
            "resume_run",
            "POST",
            "runs/{run_id}/resume",
            "Continue a failed or cancelled run",
            _run(200, 202, 422),
            d.WaitRequest,
        ),
        Operation("get_approval", "GET", _APPROVAL, "Read an approval", {200: d.ApprovalDocument}),
        Operation(
            "decide_approval", "POST", _APPROVAL, "Approve or deny", {200: d.ApprovalDocument}, d.DecisionRequest
        ),
        Operation(
            "get_conversation_by_query",
            "GET",
            "conversations",
            "Read a transcript, whatever its ID holds",
            {200: d.ConversationDocument},
            query=d.ConversationPageQuery,
        ),
        Operation(
            "delete_conversation_by_query",
            "DELETE",
            "conversations",
            "Erase a conversation, whatever its ID holds",
            {200: d.DeletedDocument},
            query=d.ConversationQuery,
        ),
        Operation(
            "get_conversation",
            "GET",
            _CONVERSATION,
            "Read a transcript",
            {200: d.ConversationDocument},
            query=d.PageQuery,
        ),
        Operation("delete_conversation", "DELETE", _CONVERSATION, "Erase a conversation", {200: d.DeletedDocument}),
        Operation("list_tools", "GET", "tools", "List the tools offered to this caller", {200: d.ToolsDocument}),
        Operation("get_openapi", "GET", "openapi.json", "Read this description", {200: None}),
        Operation("get_health", "GET", "health", "Check that the app is up", {200: d.HealthDocument}, open=True),
        Operation("get_console", "GET", "console", "Open the web console", {200: None}, open=True),
    )
}
