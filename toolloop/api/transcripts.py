"""What callers see of a conversation: its turns, whole or a page at a time."""

from dataclasses import dataclass

from toolloop import jsontext, limits
from toolloop.api import documents as d
from toolloop.api import views
from toolloop.concurrency import in_parallel
from toolloop.errors import Refusal
from toolloop.journal.attempt import Conversation, program_results
from toolloop.journal.entries import Call, Result


async def document(conversation_id: str, conversation: Conversation, query: d.PageQuery) -> d.ConversationDocument:
    """With a limit, a page has as many turns as fit, and one turn that does not fit has its results cut."""
    first, last = int(query.cursor or 1), await conversation.last_number()
    numbers, whole = range(first, last + 1)[: query.limit or None], True
    while True:
        try:
            turns = await in_parallel(_Page(conversation, whole).turn, numbers)
        except Refusal:
            if not (query.limit and whole):
                raise
            numbers, whole = numbers[: max(len(numbers) // 2, 1)], len(numbers) > 1
        else:
            following = str(numbers.stop) if numbers.stop <= last else ""
            return d.ConversationDocument(conversation_id, [turn for turn in turns if turn], following)


@dataclass
class _Page:
    conversation: Conversation
    whole: bool
    room: int = limits.TRANSCRIPT_BYTES

    async def turn(self, turn: int) -> d.TurnDocument | None:
        first = await self.conversation.attempt(turn)
        if first is None or first.turn != turn:
            return None
        run = await first.latest()
        seen = await views.run_document(run)
        self._spend(run.request.message, seen.answer)
        steps = dict(enumerate(await run.read_steps(0, await run.steps_taken(await run.end.read()))))
        stored = await in_parallel(lambda number: run.read_results(number, steps[number], self._held), list(steps))
        finished = program_results(steps)
        calls = [
            d.CallDocument(call.name, call.arguments, result.output if result else "")
            for number, step in steps.items()
            for call, own in zip(step.calls, stored[number], strict=True)
            for result in [own or finished.get((number, call.id))]
        ]
        return d.TurnDocument(run.run_id, seen.status, run.request.message, seen.answer, calls)

    def _held(self, call: Call, result: Result) -> Result:
        result = result if self.whole else result.with_output(jsontext.cut(result.output, limits.KB))
        self._spend(call.arguments, result.output)
        return result

    def _spend(self, *texts: str) -> None:
        self.room -= sum(len(text.encode()) for text in texts)
        if self.room < 0:
            limit = limits.TRANSCRIPT_BYTES // limits.MB
            raise Refusal("too_large", f"The transcript is over {limit} MB. Read it in pages, with limit and cursor.")
