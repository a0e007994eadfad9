import re
from typing import Any

__all__ = ["StringIO"]


class StringIO:
    def __init__(self, initial_value: str = "", newline: Any = None) -> None:
        self._parts = [initial_value]
        self._length, self._position = len(initial_value), 0

    def getvalue(self) -> str:
        self._parts = ["".join(self._parts)]
        return self._parts[0]

    def write(self, text: str) -> int:
        end = self._position + len(text)
        if self._position == self._length:
            self._parts.append(text)
        else:
            before = self.getvalue()
            self._parts = [before[: self._position], text, before[end:]]
        self._length, self._position = max(self._length, end), end
        return len(text)

    def seek(self, position: int) -> int:
        self._position = min(position, self._length)
        return self._position

    def read(self) -> str:
        start, self._position = self._position, self._length
        return self.getvalue()[start:]

    def readlines(self) -> Any:
        return re.findall(r"[^\n]*\n|[^\n]+", self.read())

    def __iter__(self) -> Any:
        return iter(self.readlines())

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: Any) -> None:
        pass
