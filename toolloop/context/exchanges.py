"""The unit that is shown or summed up: a user's message, or a model's reply with the results of its calls."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from toolloop import jsontext, limits
from toolloop.journal.entries import Call, File, Position, Result, Source, Step
from toolloop.jsontext import Json
from toolloop.model.protocols.shapes import Protocol
from toolloop.tools.search import SEARCH_TOOLS


class Form(NamedTuple):
    """How a request wants its exchanges written."""

    protocol: Protocol
    # Steps of this origin are replayed as received, and all others in plain form.
    origin: str
    plain_before: Position
    dropped_fields: frozenset[str]
    system_role: bool


class Encoded(NamedTuple):
    items: bytes
    length: int
    # The bytes that reach the model, which a hosted program's results do not.
    size: int
    # Whether the items are the server's own, as received.
    native: bool
    # As many bytes of text would cost what its PDFs and images do.
    media_size: int

    @property
    def unseen(self) -> int:
        return len(self.items) + self.media_size - self.size


@dataclass
class Exchange:
    position: Position
    role: str = "assistant"
    text: str = ""
    # Of a user's message: a sentence on when it was sent.
    sent: str = ""
    # Of a user's message: its PDFs and images.
    media: list[File] = field(default_factory=list)
    step: Step | None = None
    results: list[Result] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    # A line for each call that may have changed something, also those of its local programs.
    effects: list[str] = field(default_factory=list)
    # The bytes that the model sees of each result.
    share: int = 0
    # Its run ended without an answer. It is shown in plain form, or the server would run its hosted program on.
    abandoned: bool = False
    # The tools that were called here, also by its local programs.
    called: list[str] = field(default_factory=list)
    # The tools that our own search found here: the best of each search, then the second best, and so on.
    loaded: list[str] = field(init=False, default_factory=list)
    # The failures that a hosted program may have hidden.
    program_failures: list[str] = field(init=False, default_factory=list)
    _encoded: tuple[Form, Encoded] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        searches = [result for call, result in self.calls if call.name == SEARCH_TOOLS and not result.code]
        ranks = itertools.zip_longest(*(jsontext.loads(result.output)["tools"] for result in searches))
        self.loaded = [found["name"] for rank in ranks for found in rank if found]
        for call, result in self.calls:
            if call.program and result.code:
                arguments = jsontext.clip(call.arguments, 120)
                self.program_failures.append(f"{call.name!r} with {arguments!r}: {result.code}")

    @property
    def calls(self) -> list[tuple[Call, Result]]:
        return list(zip(self.step.calls, self.results, strict=True)) if self.step else []

    def encoded(self, form: Form) -> Encoded:
        if self._encoded is None or self._encoded[0] != form:
            self._encoded = (form, self._encode(form))
        return self._encoded[1]

    def as_text(self) -> str:
        """For a summary to be written from."""
        said = self._said()
        lines = [self.sent] * bool(self.sent) + [f"{self.role}: {said}"] * bool(said)
        lines += [f"call: {call.name}({call.arguments}) -> {self._shown(result)}" for call, result in self.calls]
        return "\n".join(lines)

    def _encode(self, form: Form) -> Encoded:
        protocol, step = form.protocol, self.step
        native, unseen = False, 0
        if step is None and self.sent and form.system_role:
            # Apart from the user's text, which the model may have been told to translate or classify.
            items = [protocol.message("system", self.sent), protocol.message(self.role, self.text)]
        elif step is None:
            items = [protocol.message(self.role, f"({self.sent})\n" * bool(self.sent) + self.text)]
        elif step.items and step.origin == form.origin and self.position >= form.plain_before and not self.abandoned:
            outputs = {call.id: result.output if call.program else self._shown(result) for call, result in self.calls}
            items = protocol.replay(_without(step.items, form.dropped_fields), outputs)
            native, unseen = True, sum(len(msgspec.json.encode(item)) for item in items if _by_program(item))
        else:
            turn, number = self.position
            calls = [_plain_call(call, f"call_{turn}_{number}_{index}") for index, call in enumerate(step.calls)]
            outputs = {call.id: self._shown(result) for call, result in zip(calls, self.results, strict=True)}
            items = protocol.replay(protocol.items(self._said(), calls), outputs)
        if step and step.correction:
            items = [*items, protocol.message("user", step.correction)]
        data = msgspec.json.encode(items)[1:-1]
        media_size = limits.BYTES_PER_TOKEN * sum(file.tokens for file in self.media)
        return Encoded(data, len(items), len(data) - unseen + media_size, native, media_size)

    def _said(self) -> str:
        if self.step is None:
            return self.text
        outputs = [f"Program output: {program.result}" for program in self.step.hosted if program.result is not None]
        return "\n".join([*outputs, self.step.text]).strip()

    def _shown(self, result: Result) -> str:
        return jsontext.cut(result.output, self.share)


def latest(lines: list[str], room: int) -> list[str]:
    """The last lines that fit in this many bytes."""
    sizes = itertools.accumulate(len(line.encode()) + 1 for line in reversed(lines))
    return lines[len(lines) - sum(size <= room for size in sizes) :]


def effects_so_far(lines: list[str]) -> Json:
    """For the result of a program or a sub-agent that failed, whose calls the model would otherwise make again."""
    return {"calls_with_effects": len(lines), "latest_of_them": latest(lines, 16 * limits.KB)} if lines else {}


def _by_program(item: Json) -> bool:
    return bool((item.get("caller") or {}).get("type") == "program")


def _plain_call(call: Call, call_id: str) -> Call:
    """With an id, a name and arguments that any server takes."""
    try:
        readable = isinstance(jsontext.loads(call.arguments), dict)
    except ValueError:
        readable = False
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unknown"
    return Call(id=call_id, name=name, arguments=call.arguments if readable else "{}")


def _without(node: Any, names: frozenset[str]) -> Any:
    if names and isinstance(node, dict):
        return {name: _without(value, names) for name, value in node.items() if name not in names}
    return [_without(value, names) for value in node] if names and isinstance(node, list) else node
