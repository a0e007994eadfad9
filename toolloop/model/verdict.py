"""What a reply means for the run: calls to make, an answer, another try, or a failure."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from toolloop import jsontext, limits, schemas, web
from toolloop.journal.entries import Outcome, Source, Step
from toolloop.journal.run import Run
from toolloop.jsontext import Json
from toolloop.model.exchanges import Exchange
from toolloop.protocols.shapes import Reply
from toolloop.runs.ending import failure
from toolloop.settings import deployment

_CUT_OFF = "Your last reply was cut off, so none of its calls ran. Make fewer or shorter calls."
_EMPTY = "Your last reply was empty. Answer, or call a tool."
_FENCED = re.compile(r"```(?:json)?\s*(\{.*\})\s*```", re.DOTALL | re.IGNORECASE)
# What may follow a URL without being more of it.
_URL_END = r"/?(?![A-Za-z0-9/_%=&+~-]|[.?][A-Za-z0-9])"
# A shorter title, such as "Tokyo", turns up in an answer without being cited.
_DISTINCTIVE_TITLE_BYTES = 24


async def record(run: Run, number: int, step: Step, reply: Reply, exchanges: list[Exchange]) -> Step:
    step.model = reply.model or deployment().model
    step.tally = step.tally.plus(**reply.usage, rounds=not reply.program_only, program_resumes=reply.program_only)
    stumbles, step.stumbles = step.stumbles + 1, 0

    def stumble(code: str, message: str, correction: str = "") -> None:
        step.correction = correction
        if stumbles < limits.STUMBLES:
            step.stumbles = stumbles
        else:
            step.outcome = failure(code, f"{message} It had {stumbles} tries.")

    if reply.cut_short == "content_filter":
        step.outcome = failure("content_filter", reply.refusal)
    elif reply.cut_short == "length" and (reply.calls or reply.hosted):
        stumble("incomplete", "The model's calls were cut off at its output limit.", _CUT_OFF)
    elif reply.cut_short == "length":
        advice = "Raise its output limit in TOOLLOOP_MODEL_OPTIONS."
        step.outcome = failure("incomplete", f"The model's reply stopped short (length). {advice}")
    elif reply.cut_short:
        stumble("incomplete", f"The model's reply stopped short ({reply.cut_short}).")
    elif reply.refusal:
        step.text, step.outcome = reply.refusal, Outcome(status="refused", answer=reply.refusal)
    elif not (reply.calls or reply.answer or reply.unfinished):
        # The same request gets one more try as it is. A message must not come between a program and its results.
        stumble(
            "empty_reply", "The model's reply was empty.", _EMPTY if stumbles > 1 and not step.open_programs else ""
        )
    else:
        step.items, step.hosted, step.text = reply.items, reply.hosted, f"{reply.commentary}\n{reply.answer}".strip()
        running, step.open_programs = step.open_programs, []
        if reply.calls:
            _take_calls(step, reply, running)
        elif reply.answer:
            try:
                output = _structured(reply.answer, run.request.output_schema)
            except ValueError as error:
                problem = f"does not fit the output schema: {error}."
                stumble("invalid_output", f"The model's answer {problem}", f"Your answer {problem} Answer again.")
            else:
                answer = reply.answer if output is None else jsontext.dumps(output)
                cited = _cited(answer, reply.citations, await _sources(run, number, step, exchanges))
                step.outcome = Outcome(status="completed", answer=answer, output=output or {}, citations=cited)
        else:
            stumble("empty_reply", "The model kept replying without an answer.")
    return step


def _take_calls(step: Step, reply: Reply, running: list[str]) -> None:
    started = [one.id for one in reply.hosted if one.result is None]
    ended = [one.id for one in reply.hosted if one.result is not None]
    if step.programs == "hosted":
        step.open_programs = [program for program in running + started if program not in ended]
    for call in reply.calls:
        # Naming a program that is not running does not make a call a program's.
        if call.program not in step.open_programs:
            call.program = ""
    step.calls = reply.calls


def _structured(answer: str, schema: Json | None) -> Json | None:
    if schema is None:
        return None
    fenced = None if answer.startswith("{") else _FENCED.search(answer)
    output: Json = schemas.without_added_nulls(jsontext.loads(fenced[1] if fenced else answer), schema)
    if problems := schemas.checker(schema)(output) if isinstance(output, dict) else "it is not a JSON object":
        raise ValueError(problems)
    return output


async def _sources(run: Run, number: int, step: Step, exchanges: list[Exchange]) -> list[Source]:
    """What tools have cited: in this run, and in earlier turns that the model still sees."""
    earlier = [source for one in exchanges if one.sources and one.position[0] < run.turn for source in one.sources]
    return earlier + [source for one in (*await run.steps(0, number), step) for source in one.sources]


def _cited(answer: str, annotated: list[Source], known: Iterable[Source]) -> list[Source]:
    text = unquote(answer)
    by_url = {source.url: source for source in known}

    def used(source: Source) -> bool:
        url = unquote(source.url).rstrip("/")
        if url in text and re.search(re.escape(url) + _URL_END, text):
            return True
        return len(source.title.encode()) >= _DISTINCTIVE_TITLE_BYTES and source.title in answer

    cited = {source.url: source for source in (*filter(used, by_url.values()), *annotated)}
    return [source for source in cited.values() if web.is_http(source.url)]
