"""What every route shares: who is calling, and how answers and refusals are written."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import azure.durable_functions as df
import azure.functions as func
import msgspec

from toolloop import callers, jsontext, redaction, settings
from toolloop.api import bodies
from toolloop.api.documents import Error, ErrorDocument
from toolloop.api.operations import Operation
from toolloop.callers import Caller
from toolloop.errors import Refusal, SettingsError
from toolloop.journal.run import Run
from toolloop.runs.orchestrations import Client

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass(frozen=True)
class Request:
    http: func.HttpRequest
    caller: Caller
    client: Client

    def body[T: msgspec.Struct](self, kind: type[T]) -> T:
        data = self.http.get_body()
        if not data and _body_was_dropped(self.http, kind):
            reason = "Azure Functions drops a body without Content-Length, such as a chunked one"
            raise Refusal(411, "length_required", f"{reason}. Send the body whole, with that header.")
        return bodies.read_body(data, kind)

    def query[T: msgspec.Struct](self, kind: type[T]) -> T:
        return bodies.read_fields(self.http.params, kind)

    def path(self, name: str) -> str:
        return self.http.route_params.get(name) or ""

    async def own_run(self) -> Run:
        run = await Run.find(self.path("run_id"))
        if run is None or run.caller.owner != self.caller.owner:
            raise not_found("run")
        return run

    @property
    def origin(self) -> str:
        """The address by which the caller reached the app. Azure's front end may have taken off the TLS."""
        url = urlsplit(self.http.url)
        secure = url.scheme == "https" or self.http.headers.get("x-forwarded-proto", "").startswith("https")
        return settings.url("TOOLLOOP_PUBLIC_URL") or f"{'https' if secure else 'http'}://{url.netloc}"


def not_found(what: str) -> Refusal:
    """Also the answer for what belongs to someone else."""
    return Refusal(404, "not_found", f"There is no such {what}.")


def respond(document: object, status: int = 200, headers: dict[str, str] | None = None) -> func.HttpResponse:
    all_headers = _HEADERS | {"Content-Type": "application/json; charset=utf-8"} | (headers or {})
    return func.HttpResponse(
        msgspec.json.encode(document), status_code=status, headers=all_headers, mimetype="application/json"
    )


def register(app: df.DFApp, operation: Operation, handler: Callable[[Request], Awaitable[func.HttpResponse]]) -> None:
    async def bound(req: func.HttpRequest, client: df.DurableFunctionsClient) -> func.HttpResponse:
        try:
            return await handler(Request(req, Caller() if operation.open else callers.identify(req.headers), client))
        except Refusal as refusal:
            return _error(refusal.status, refusal.code, refusal.message)
        except SettingsError as error:
            # Not a 5xx, which a flow would keep retrying.
            return _error(424, error.code, redaction.redact(error.message))
        except Exception as error:
            redaction.log_exception(f"{operation.name} failed.", error)
            return _error(503, "unavailable", "The app could not handle the request; its log has the details.")

    bound.__name__ = operation.name
    level = func.AuthLevel.ANONYMOUS if operation.open else func.AuthLevel.FUNCTION
    route = app.route(operation.route, methods=[operation.method], auth_level=level)
    route(app.durable_client_input(client_name="client")(bound))


def _body_was_dropped(http: func.HttpRequest, kind: type[msgspec.Struct]) -> bool:
    if "chunked" in http.headers.get("transfer-encoding", "").lower():
        return True
    # HTTP/2 streams a body with neither header, which shows only where a body is needed.
    return "content-length" not in http.headers and any(field.required for field in msgspec.structs.fields(kind))


def _error(status: int, code: str, message: str) -> func.HttpResponse:
    headers = {"Retry-After": "10"} if status in (429, 503) else {}
    return respond(ErrorDocument(Error(code, jsontext.encodable(message))), status, headers)
