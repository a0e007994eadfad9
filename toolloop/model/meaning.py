"""What a reply means for the run: calls to make, an answer, another try, or a failure."""

import re
from typing import NamedTuple

from msgspec import structs

from toolloop import jsontext, schemas
from toolloop.journal.entries import Call, Source
from toolloop.jsontext import Json
from toolloop.model.protocols.shapes import Reply

_FENCED = re.compile(r"```(?:json)?\s*(\{.*\})\s*```", re.DOTALL | re.IGNORECASE)


class Calls(NamedTuple):
    calls: list[Call]
    # The hosted programs that wait for these calls.
    open_programs: list[str]


class Answer(NamedTuple):
    text: str
    output: Json
    citations: list[Source]
    refused: bool = False


class Correction(NamedTuple):
    """The reply cannot be used. The model gets another try, and after too many the run fails with this code."""

    code: str
    message: str
    for_the_model: str = ""
    # Whether the model should see its reply again.
    keeps_reply: bool = False


class Failed(NamedTuple):
    code: str
    message: str


type Meaning = Calls | Answer | Correction | Failed


def interpret(reply: Reply, schema: Json | None, open_programs: list[str] | None, second_try: bool) -> Meaning:
    """`open_programs` is the hosted programs that were running before the reply; None where none can be."""
    if reply.cut_short == "content_filter":
        return Failed("content_filter", reply.refusal)
    if reply.cut_short == "length" and (reply.calls or reply.hosted):
        advice = "Your last reply was cut off, so none of its calls ran. Make fewer or shorter calls."
        return Correction("incomplete", "The model's calls were cut off at its output limit.", advice)
    if reply.cut_short == "length":
        advice = "Raise its output limit in TOOLLOOP_MODEL_OPTIONS."
        return Failed("incomplete", f"The model's reply stopped short (length). {advice}")
    if reply.cut_short:
        return Correction("incomplete", f"The model's reply stopped short ({reply.cut_short}).")
    if reply.refusal:
        return Answer(reply.refusal, {}, [], refused=True)
    if reply.calls:
        return _calls(reply, open_programs)
    if reply.answer:
        return _answer(reply, schema)
    if reply.unfinished:
        return Correction("empty_reply", "The model kept replying without an answer.", keeps_reply=True)
    # After one empty reply the same request is sent again. A message must not come between a program and its results.
    advice = "Your last reply was empty. Answer, or call a tool." if second_try and not open_programs else ""
    return Correction("empty_reply", "The model's reply was empty.", advice)


def _calls(reply: Reply, before: list[str] | None) -> Calls:
    started = [program.id for program in reply.hosted if program.result is None]
    ended = [program.id for program in reply.hosted if program.result is not None]
    running = [] if before is None else [program for program in before + started if program not in ended]
    # A call that names a program which is not running is the model's own, and gets none of a program's rights.
    calls = [call if call.program in running else structs.replace(call, program="") for call in reply.calls]
    return Calls(calls, running)


def _answer(reply: Reply, schema: Json | None) -> Answer | Correction:
    if schema is None:
        return Answer(reply.answer, {}, reply.citations)
    fenced = None if reply.answer.startswith("{") else _FENCED.search(reply.answer)
    try:
        output = schemas.without_added_nulls(jsontext.loads(fenced[1] if fenced else reply.answer), schema)
        problems = schemas.checker(schema)(output) if isinstance(output, dict) else "it is not a JSON object"
    except ValueError as error:
        problems = str(error)
    if not problems:
        return Answer(jsontext.dumps(output), output, reply.citations)
    problem = f"does not fit the output schema: {problems}."
    return Correction("invalid_output", f"The model's answer {problem}", f"Your answer {problem} Answer again.", True)
