"""The conversation as the model is shown it, read from the journal and kept up to date step by step."""

from dataclasses import dataclass

import msgspec
from cachetools import TTLCache

from toolloop import jsontext, limits
from toolloop.journal import store
from toolloop.journal.entries import MESSAGE, Call, Position, Result, Step, Window
from toolloop.journal.run import Run, program_results
from toolloop.model.exchanges import Exchange, latest, share
from toolloop.runs import effects
from toolloop.tools.registry import SEARCH_TOOLS


@dataclass(frozen=True)
class Transcript:
    since: Position
    until: Position
    exchanges: list[Exchange]
    # Roughly, in memory.
    size: int
    # The bytes that are left for hosted programs' results, which alone are held whole.
    room: int


_recent: TTLCache[str, Transcript] = TTLCache(
    64 * limits.MB, store.CACHE_SECONDS, getsizeof=lambda transcript: transcript.size
)
_TOO_LARGE = Result.failure(
    "too_large", "The call ran, but the program's results are too large together. Ask for less."
)


async def exchanges(run: Run, number: int, window: Window) -> list[Exchange]:
    """All that stands in the window before this step. A warm worker reads only what is new."""
    until = (run.turn, number)
    known = _recent.get(run.generation)
    if not (known and known.since == window.since and known.until <= until and await _still_holds(known, run)):
        known = Transcript(window.since, window.since, [], 0, limits.HOSTED_RESULT_BYTES)
    runs = [*await Run.between(run.generation, known.until[0], run.turn - 1), run]
    start, reader = known.until, _Reader(known.room)

    async def read(one: Run) -> list[Exchange]:
        first = start[1] if one.turn == start[0] else MESSAGE
        return await reader.steps(run, first, number) if one is run else await reader.earlier_run(one, first)

    added = [exchange for part in await store.in_parallel(read, runs) for exchange in part]
    size = known.size + sum(map(_weight, added))
    transcript = Transcript(window.since, until, known.exchanges + added, size, reader.room)
    forget(run.generation)
    if size < _recent.maxsize:
        _recent[run.generation] = transcript
    return transcript.exchanges


async def summary(run: Run, window: Window) -> Step | None:
    if window.summary is None:
        return None
    turn, number = window.summary
    [writer] = await Run.between(run.generation, turn, turn)
    [step] = await writer.steps(number, number + 1)
    return step


def forget(generation: str) -> None:
    _recent.pop(generation, None)


async def _still_holds(known: Transcript, run: Run) -> bool:
    """A run reads differently once it has broken off."""
    if known.until[0] == run.turn:
        return True
    earlier = await Run.at(run.generation, known.until[0])
    end = earlier and await earlier.end()
    return bool(end and end.outcome.answered)


@dataclass
class _Reader:
    room: int

    async def earlier_run(self, run: Run, first: int) -> list[Exchange]:
        end = await run.end()
        if end is None:
            raise store.Unreadable(f"Run {run.id} lacks its end; it may have been deleted.")
        stop = await run.steps_taken(end)
        found = await self.steps(run, first, stop, abandoned=not end.outcome.answered)
        if end.outcome.answered:
            return found
        if end.outcome.code == "content_filter":
            # Whatever tripped the filter would trip it again in every later turn.
            called = ", ".join(sorted({call.name for one in found for call, _ in one.calls})) or "none"
            text = f"(A request that the content filter blocked is left out here. Tools it had called: {called}.)"
            found = [Exchange((run.turn, first), "user", text)]
        return [*found, Exchange((run.turn, stop), text=f"(That request ended without an answer: {end.outcome.code}.)")]

    async def steps(self, run: Run, first: int, stop: int, abandoned: bool = False) -> list[Exchange]:
        found = [Exchange((run.turn, MESSAGE), "user", run.request.message)] if first == MESSAGE else []
        steps = dict(enumerate(await run.steps(max(first, 0), stop), max(first, 0)))
        turns = [number for number, step in steps.items() if step.kind == "model"]
        following, finished = dict(zip(turns, [*turns[1:], stop], strict=False)), program_results(steps)

        async def read(number: int) -> Exchange:
            step, span = steps[number], range(number, following[number])
            done = [effect for later in span for effect in await effects.of_step(run, later, steps[later])]
            results = await run.results(number, step, lambda call, result: self._held(step, call, result, abandoned))
            for index, call in enumerate(step.calls):
                if step.starts_program(call):
                    own = [line for made, line in done if made.program == call.id]
                    results[index] = _of_program(finished.get((number, call.id)), own)
            return Exchange(
                (run.turn, number),
                step=step,
                results=[
                    result or await effects.without_result(run, number, index, step)
                    for index, result in enumerate(results)
                ],
                sources=[source for later in span for source in steps[later].sources],
                effects=[line for _, line in done],
                abandoned=abandoned,
            )

        return found + await store.in_parallel(read, turns)

    def _held(self, step: Step, call: Call, result: Result, abandoned: bool) -> Result:
        if call.name == SEARCH_TOOLS:
            return result
        if abandoned or not call.program:
            return result.with_output(jsontext.cut(result.output, share(len(step.calls))))
        if (size := len(result.output.encode())) > self.room:
            return _TOO_LARGE
        self.room -= size
        return result


def _of_program(result: Result | None, effects: list[str]) -> Result:
    """A program that fails or is stopped says what it had done by then, or the model would do that again."""
    result = result or Result.failure("program_interrupted", "The run ended before the program did.")
    if not (result.code and effects):
        return result
    told = {"calls_with_effects": len(effects), "latest_of_them": latest(effects, 16 * limits.KB)}
    return result.with_output(jsontext.dumps(jsontext.loads(result.output) | told))


def _weight(exchange: Exchange) -> int:
    """An exchange holds its parts decoded, and once more as encoded for requests."""
    parts = (exchange.text, exchange.step, exchange.results, exchange.sources, exchange.effects)
    return 4 * limits.KB + 3 * len(msgspec.json.encode(parts))
