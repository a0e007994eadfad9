"""Reading a file of cases. It goes by YAML's nodes, which know their line and their text as it was written."""

import re
from collections.abc import Collection
from typing import Annotated, Any

import msgspec
import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from toolloop import jsontext
from toolloop.api.documents import RunRequest
from toolloop.dev.evals.cases import BadCase, CallPattern, Case, Expectation, Recording, Seconds

# For the whole file, or for one case.
_SHARED = ("repeat", "time_limit", "recorded")
# Each try is a new conversation that is followed to its end, and tells nobody else.
_NOT_FOR_CASES = ("conversation_id", "idempotency_key", "wait", "detach", "callback_url", "return_on_approval")
_REQUEST = [name for name in RunRequest.__struct_fields__ if name not in ("message", *_NOT_FOR_CASES)]
_JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_DEFAULT_SECONDS = 300

type Fields = dict[str, Node]


def read(data: bytes) -> list[Case]:
    """Raises BadCase."""
    try:
        top = yaml.compose(data, yaml.BaseLoader)
        shared = _fields(top, ("cases", *_SHARED)) if top else {}
        cases = [_case(node, shared) for node in _items(shared.get("cases"))]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadCase(line, f"this is not YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise BadCase(line, f"this is not plain text in UTF-8: {error.reason}") from None
    except RecursionError:
        raise BadCase(1, "a value holds itself, or nests too deeply") from None
    if not cases:
        raise BadCase(1, "there are no cases; list them under `cases:`")
    first_by_name: dict[str, Case] = {}
    for case in cases:
        if (first := first_by_name.setdefault(case.name, case)) is not case:
            raise BadCase(case.line, f"the name {case.name!r} is taken by the case on line {first.line}")
    return cases


def _case(node: Node, shared: Fields) -> Case:
    own = _fields(node, ("name", "question", "expect", "roles", *_SHARED, *_REQUEST))
    if "question" not in own:
        raise BadCase(_line(node), "the case has no question")
    question, fields = _text(own["question"]), shared | own
    name = " ".join(_text(own.get("name", own["question"])).split())
    expect = _expectation(own["expect"]) if "expect" in own else Expectation()
    if expect == Expectation():
        raise BadCase(_line(node), f"the case {name!r} checks nothing; add a check under `expect:`")
    return Case(
        name=name,
        line=_line(node),
        request={"message": question} | {field: _value(own[field]) for field in _REQUEST if field in own},
        roles=[_text(role) for role in _items(own.get("roles"))],
        recorded=[_typed(entry, Recording) for part in (own, shared) for entry in _items(part.get("recorded"))],
        expect=expect,
        repeat=_typed(fields["repeat"], Annotated[int, msgspec.Meta(ge=1)]) if "repeat" in fields else 1,
        time_limit=_typed(fields["time_limit"], Seconds) if "time_limit" in fields else _DEFAULT_SECONDS,
    )


def _expectation(node: Node) -> Expectation:
    checks: dict[str, Any] = {}
    for name, value in _fields(node, Expectation.__struct_fields__).items():
        if name in ("contains", "lacks", "regex"):
            checks[name] = list(map(_text, _items(value)))
        elif name in ("calls", "not_called"):
            checks[name] = list(map(_call_pattern, _items(value)))
        else:
            checks[name] = _typed(value, Expectation.__annotations__[name])
    return Expectation(**checks)


def _call_pattern(node: Node) -> CallPattern:
    return CallPattern(_text(node)) if isinstance(node, ScalarNode) else _typed(node, CallPattern)


def _fields(node: Node, known: Collection[str] | None = None) -> Fields:
    if not isinstance(node, MappingNode):
        raise BadCase(_line(node), f"expected lines of `field: value`, with the fields {', '.join(known or ())}")
    fields: Fields = {}
    for key, value in node.value:
        if (name := _text(key)) in fields:
            raise BadCase(_line(key), f"{name} is given twice")
        if known is not None and name not in known:
            raise BadCase(_line(key), f"{name} is not a field here. The fields are: {', '.join(known)}")
        fields[name] = value
    return fields


def _items(node: Node | None) -> list[Node]:
    """One value does for a list of one."""
    return [] if node is None else node.value if isinstance(node, SequenceNode) else [node]


def _text(node: Node) -> str:
    """As it was written, so that 1.50 is not 1.5."""
    if not isinstance(node, ScalarNode) or not node.value.strip():
        raise BadCase(_line(node), "expected text; put it in quotes if it holds `: ` or begins with [ or {")
    return jsontext.encodable(node.value)


def _value(node: Node) -> Any:
    """Only what JSON would read as a number, a boolean or null is one: 007, no, off and 12:30 stay text."""
    if isinstance(node, MappingNode):
        return {name: _value(child) for name, child in _fields(node).items()}
    if isinstance(node, ScalarNode):
        is_literal = not node.style and _JSON_LITERAL.fullmatch(node.value)
        return jsontext.loads(node.value) if is_literal else jsontext.encodable(node.value)
    return list(map(_value, node.value))


def _typed(node: Node, kind: Any) -> Any:
    if known := getattr(kind, "__struct_fields__", None):
        _fields(node, known)
    try:
        return msgspec.convert(_value(node), kind)
    except msgspec.ValidationError as error:
        raise BadCase(_line(node), str(error).replace("`$.", "`")) from None


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1
