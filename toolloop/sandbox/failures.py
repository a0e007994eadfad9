"""A program's uncaught error, in the terms of the code that the model wrote."""

import re
from typing import TYPE_CHECKING

from toolloop import jsontext, limits
from toolloop.sandbox.guide import WHAT_EXISTS
from toolloop.sandbox.translation import Translation

if TYPE_CHECKING:
    from pydantic_monty import Frame, MontyError

_LIMIT_ERRORS = {
    "TimeoutError: feed time limit": ("cpu_limit", f"{limits.PROGRAM_CPU_SECONDS} seconds of CPU time"),
    "MemoryError: memory limit": ("memory_limit", f"{limits.PROGRAM_MEMORY_BYTES // limits.MB} MB"),
}
_LACKS_SOMETHING = re.compile(
    r"ModuleNotFoundError|ImportError|NotImplementedError|NameError|PermissionError"
    r"|AttributeError: '?module|TypeError: Monty"
)
# The sandbox numbers what it is fed, and the prelude comes first.
_PRELUDE_FILE = "<python-input-0>"
_MOST_FRAMES = 20


def explain(error: "MontyError", translation: Translation) -> tuple[str, str]:
    """The failure's code and message."""
    from pydantic_monty import MontyRuntimeError, MontySyntaxError

    trace = summary = str(error)
    if isinstance(error, MontyRuntimeError | MontySyntaxError):
        summary = error.display("type-msg")
        trace = _frames(error.traceback(), translation) + summary if translation.tree else error.display()
    code, what = "program_error", "failed"
    for text, (limit, amount) in _LIMIT_ERRORS.items():
        if summary.startswith(text):
            code, what = limit, f"used more than its {amount}"
    advice = f"\nThis is a subset of Python. {WHAT_EXISTS}" if _LACKS_SOMETHING.match(summary) else ""
    return code, f"The program {what}.\n{trace[len(advice) - 3500 :]}{advice}"


def _frames(frames: list["Frame"], translation: Translation) -> str:
    own = [frame for frame in frames if not translation.prelude or frame.filename != _PRELUDE_FILE][-_MOST_FRAMES:]
    lines = re.split(r"\r\n?|\n", translation.written)
    text = "Traceback (most recent call last):\n"
    for frame, line in zip(own, translation.written_lines([(f.line, f.column) for f in own]), strict=True):
        text += f"  line {line}, in {frame.function_name or '<module>'}\n"
        text += f"    {jsontext.clip(lines[line - 1].strip(), 200)}\n"
    return text
