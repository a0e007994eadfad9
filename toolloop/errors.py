"""Expected failures, sorted by who can act on them."""

from typing import Any


class Failure(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        # A tool may pass a status number for the code, or an exception for the message.
        self.code = str(code)
        self.message = str(message)


class ToolError(Failure):
    """A call failed for good. The model and the caller see the code and the message."""


class ToolUnavailable(ToolError):
    """A call may work later, so it is retried.

    Pass `may_have_run=False` when the request surely had no effect: only then is a tool with side effects tried again.
    """

    def __init__(self, message: str, *, retry_after: float | None = None, may_have_run: bool = True) -> None:
        super().__init__("unavailable", message)
        self.retry_after = None if retry_after is None else max(0.0, float(retry_after))
        self.may_have_run = may_have_run


class InputNeeded(ToolError):
    """A call can go on once the run's caller has answered. Where nobody can be asked, this is the call's failure.

    `questions` holds a `message` and the answer's `schema` under each key. `AskingTool.resume` is given `state`.
    """

    def __init__(self, questions: dict[str, dict[str, Any]], state: str | None) -> None:
        asked = " ".join(question["message"] for question in questions.values())
        super().__init__("input_declined", f"The call did not finish: it needs input that cannot be got here. {asked}")
        self.questions, self.state = questions, state


class Accepted(Exception):
    """The service has taken a call and is still working on it. `Tool.poll` is given `handle` to ask how it went."""

    def __init__(self, handle: str, retry_after: float | None = None) -> None:
        self.handle = handle
        self.retry_after = retry_after


class RunFailed(Failure):
    """The run ends as failed."""


class Stopped(Exception):
    """The attempt has ended, as by a cancellation or an erasure, so nothing more may start."""


class SettingsError(RunFailed):
    """The operator must change a setting, which the message names."""

    def __init__(self, message: str) -> None:
        super().__init__("not_configured", message)


class ModelUnavailable(RunFailed):
    """The model may answer later. The run fails only once it has waited long enough."""

    def __init__(self, code: str, message: str, retry_after: float | None = None, max_tries: int | None = None) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after
        self.max_tries = max_tries


class Refusal(Failure):
    """A caller's request is refused. The HTTP API answers with the status that belongs to the code."""
