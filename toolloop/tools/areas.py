"""What a model needs to know before it can search: which groups of tools there are, and in which language."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate

from toolloop import jsontext
from toolloop.tools.base import Tool

# The first that matches. Other scripts go first, because their texts quote English names.
_LANGUAGES = {
    "Japanese": re.compile(r"[\u3040-\u30ff]"),
    "Korean": re.compile(r"[\uac00-\ud7af]"),
    "Chinese or Japanese": re.compile(r"[\u4e00-\u9fff]"),
    "English": re.compile(r"\b(the|of|for|by|and|to|with|(get|list|read|return|create|update|delete)s?)\b", re.I),
}
_SAMPLED = 10
# Its quotes and its comma, in JSON.
_PER_LINE = 3


def listed(tools: Iterable[Tool], room: int) -> list[str]:
    """A line for each group, as detailed as fits in this many bytes. The largest groups go first."""
    groups = _groups(tools)
    sizes = list(accumulate(len(name.encode()) + _PER_LINE for name in groups))
    if left_out := sum(total > room for total in sizes):
        return [*list(groups)[:-left_out], f"and {left_out} more"]
    lines, room = {name: name for name in groups}, room - max(sizes, default=0)
    for samples in (1, 3):
        for name, members in groups.items():
            line = _line(name, members, samples)
            if (room := room - len(line.encode()) + len(lines[name].encode())) < 0:
                return list(lines.values())
            lines[name] = line
    return list(lines.values())


def language_advice(tools: Iterable[Tool]) -> str:
    languages = Counter(filter(None, map(_language, _groups(tools).values())))
    advice = "Search in the words and language of the tools' own names and descriptions, whatever the user writes in"
    return advice + (f": {', '.join(name for name, _ in languages.most_common())}." if languages else ".")


def _groups(tools: Iterable[Tool]) -> dict[str, list[Tool]]:
    groups = defaultdict(list)
    for tool in tools:
        groups[jsontext.clip(tool.group, 60) or "other"].append(tool)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def _line(name: str, members: list[Tool], samples: int) -> str:
    first, *others = _spread(members, samples)
    facts = ", ".join(filter(None, (str(len(members)), _language(members))))
    words = jsontext.clip(" ".join(first.description.split()), 20 + 20 * samples)
    return ", ".join([f'{name} ({facts}): {first.name} "{words}"', *(tool.name for tool in others)])


def _language(members: list[Tool]) -> str:
    """Empty where it is none that is known here."""
    found = Counter(
        next((name for name, pattern in _LANGUAGES.items() if pattern.search(tool.description[:200])), "")
        for tool in _spread(members, _SAMPLED)
    )
    return found.most_common(1)[0][0]


def _spread(members: list[Tool], count: int) -> list[Tool]:
    return members[:: max(len(members) // count, 1)][:count]
