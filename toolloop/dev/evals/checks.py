"""Whether a run did what its case expects."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolloop import jsontext
from toolloop.dev.evals.cases import CallPattern, Expectation, is_subset
from toolloop.dev.evals.stand_ins import NOT_RECORDED
from toolloop.jsontext import Json

# The loop turned such a call down, so it never reached its tool.
_TURNED_DOWN = ("invalid_arguments", "unknown_tool", "not_allowed", "call_limit")


class MadeCall(NamedTuple):
    tool: str
    arguments: Any
    error_code: str


def failures(expect: Expectation, run: Json, calls: list[MadeCall]) -> list[str]:
    """Why the run fails its case; empty if it passes."""
    if run["status"] != (status := expect.status or "completed"):
        return [f"the status is {run['status']}, not {status}: {_shown(run['error']['message'] or run['answer'])}"]
    reasons = [*_of_answer(expect, run["answer"]), *_of_calls(expect, calls)]
    if not is_subset(expect.output, run["output"]):
        reasons.append(f"the output is {_shown(run['output'])}, which does not have {_shown(expect.output)}")
    if reasons and (unrecorded := [call for call in calls if call.error_code == NOT_RECORDED]):
        reasons.append(f"no result is recorded for {_listed(unrecorded)}")
    return reasons


def compiled(pattern: str) -> re.Pattern[str]:
    """Normalised like the answer. Escaping keeps a full-width bracket from becoming a group."""
    composed = unicodedata.normalize("NFC", pattern)
    return re.compile(re.sub(r"[^\x00-\x7f]+", lambda text: re.escape(_normal(text[0])), composed), re.IGNORECASE)


def _of_answer(expect: Expectation, answer: str) -> Iterator[str]:
    folded = _normal(answer).casefold()
    faults = [f"lacks {_shown(text)}" for text in expect.contains if _normal(text).casefold() not in folded]
    faults += [f"contains {_shown(text)}" for text in expect.lacks if _normal(text).casefold() in folded]
    faults += [f"does not match /{regex}/" for regex in expect.regex if not compiled(regex).search(_normal(answer))]
    if faults:
        yield f"the answer {' and '.join(faults)}: {_shown(answer)}"


def _of_calls(expect: Expectation, calls: list[MadeCall]) -> Iterator[str]:
    for wanted in expect.calls:
        if all(call.error_code in _TURNED_DOWN for call in _matching(wanted, calls)):
            made = [call for call in calls if call.tool == wanted.tool] or calls
            with_arguments = f" with {_shown(wanted.arguments)}" if wanted.arguments else ""
            yield f"{wanted.tool} was not called{with_arguments}; calls made: {_listed(made) or 'none'}"
    for unwanted in expect.not_called:
        if made := _matching(unwanted, calls):
            yield f"{unwanted.tool} was called: {_listed(made)}"


def _matching(pattern: CallPattern, calls: list[MadeCall]) -> list[MadeCall]:
    return [call for call in calls if pattern.matches(call.tool, call.arguments)]


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _listed(calls: list[MadeCall]) -> str:
    shown = [f"{tool} {_shown(given)}{f' ({code})' if code else ''}" for tool, given, code in calls[:3]]
    return ", ".join(shown) + (f" and {len(calls) - 3} more" if calls[3:] else "")


def _shown(value: Any) -> str:
    return jsontext.clip(jsontext.dumps(value), 300)
