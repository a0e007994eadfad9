"""A run's place in the journal.

A conversation is a row of numbered slots. Each holds an attempt, which is one orchestration. A run is the attempts
in neighbouring slots that share their steps, and is named after the first of them, its turn.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from toolloop.callers import Caller
from toolloop.journal import store
from toolloop.journal.entries import Attempt, Call, End, Head, Request, Result, Step

HEADS = "heads"
KEYS = "keys"
CALLBACKS = "callbacks"
ERASED = "erased"

_ID = re.compile(r"([0-9a-f]{24})-([1-9][0-9]{0,8})")


def digest(*parts: str) -> str:
    return hashlib.sha256("".join(f"{len(part)}:{part}" for part in parts).encode()).hexdigest()[:40]


def head_key(caller: Caller, conversation_id: str) -> str:
    return f"{HEADS}/{digest(caller.owner, conversation_id)}"


def conversation_key(generation: str, *parts: object) -> str:
    return "/".join((store.CONVERSATIONS + generation, *map(str, parts)))


async def end_at(generation: str, slot: int) -> End | None:
    return await store.read(_end_key(generation, slot), End)


def _end_key(generation: str, slot: int) -> str:
    return conversation_key(generation, "ends", slot)


@dataclass(frozen=True)
class Run:
    """A run, as seen from one of its attempts."""

    generation: str
    slot: int
    attempt: Attempt
    request: Request

    @staticmethod
    async def at(generation: str, slot: int) -> "Run | None":
        attempt = await store.read(conversation_key(generation, "slots", slot), Attempt)
        if attempt is None or attempt.closes_conversation:
            return None
        first = (
            attempt
            if attempt.request
            else await store.read(conversation_key(generation, "slots", attempt.turn), Attempt)
        )
        return Run(generation, slot, attempt, first.request) if first and first.request else None

    @staticmethod
    async def of_attempt(attempt_id: str) -> "Run | None":
        found = _ID.match(attempt_id)
        return await Run.at(found[1], int(found[2])) if found else None

    @staticmethod
    async def find(run_id: str) -> "Run | None":
        """The run's latest attempt, unless its conversation has been deleted."""
        run = await Run.of_attempt(run_id)
        if run is None or run.id != run_id:
            return None
        # The head is never cached, so this sees a deletion by another worker.
        head = await store.read(head_key(run.caller, run.request.conversation_id), Head)
        return await run.latest() if head and head.generation == run.generation else None

    @staticmethod
    async def between(generation: str, first_slot: int, last_slot: int) -> "list[Run]":
        """The runs in these slots, each at its last attempt among them."""
        runs = await store.in_parallel(lambda slot: Run.at(generation, slot), range(first_slot, last_slot + 1))
        return list({run.turn: run for run in runs if run}.values())

    @property
    def turn(self) -> int:
        return self.attempt.turn

    @property
    def caller(self) -> Caller:
        return self.attempt.caller

    @property
    def id(self) -> str:
        return f"{self.generation}-{self.turn}"

    @property
    def attempt_id(self) -> str:
        return f"{self.generation}-{self.slot}"

    @property
    def token(self) -> str:
        return digest(self.request.seed, self.id)

    @property
    def end_key(self) -> str:
        return _end_key(self.generation, self.slot)

    @property
    def callback_key(self) -> str:
        return f"{CALLBACKS}/{self.id}"

    def key(self, *parts: object) -> str:
        return conversation_key(self.generation, self.turn, *parts)

    def result_key(self, step: int, index: int) -> str:
        return self.key("results", f"{step}-{index}")

    async def end(self) -> End | None:
        return await end_at(self.generation, self.slot)

    async def latest(self) -> "Run":
        run = self
        while (end := await run.end()) and not end.outcome.answered:
            following = await Run.at(self.generation, run.slot + 1)
            if following is None or following.turn != self.turn:
                break
            run = following
        return run

    async def step(self, number: int) -> Step | None:
        return await store.read(self.key("steps", number), Step)

    async def steps(self, start: int, stop: int) -> list[Step]:
        found = await store.read_many([self.key("steps", number) for number in range(start, stop)], Step)
        steps = [step for step in found if step]
        if len(steps) < len(found):
            raise store.Unreadable(f"Run {self.id} lacks some of its steps; it may have been deleted.")
        return steps

    async def step_count(self) -> int:
        return await store.last_number(self.key("steps"), Step, self.attempt.first_step - 1) + 1

    async def steps_taken(self, end: End | None) -> int:
        """A cancellation counts the steps before it writes the end, so a step with calls can have come in between."""
        if end and end.outcome.answered:
            return end.steps
        count = await self.step_count()
        late = end and count > end.steps and await self.step(count - 1)
        return count - 1 if late and not late.calls else count

    async def results(
        self, number: int, step: Step, reduce: Callable[[Call, Result], Result], *, at_a_glance: bool = False
    ) -> list[Result | None]:
        """What `reduce` keeps of each call's result; None where it has not finished, or starts a local program."""
        keys = [self.result_key(number, index) for index in range(len(step.calls))]
        calls = {key: call for key, call in zip(keys, step.calls, strict=True) if not step.starts_program(call)}
        read = store.read_leading if at_a_glance else store.read_many
        results = await read(list(calls), Result, lambda key, result: reduce(calls[key], result))
        found = dict(zip(calls, results, strict=True))
        return [found.get(key) for key in keys]


def without_output(_: Call, result: Result) -> Result:
    return result.with_output("")


def program_results(steps: dict[int, Step]) -> dict[tuple[int, str], Result]:
    """The results of the local programs that finish among these steps, by the step and the call that started each."""
    return {(step.parent, call_id): result for step in steps.values() for call_id, result in step.finished.items()}
