from functools import reduce
from typing import Any

__all__ = ["add", "attrgetter", "itemgetter", "mul", "sub"]


def itemgetter(*keys: Any) -> Any:
    return lambda of: of[keys[0]] if len(keys) == 1 else tuple(of[key] for key in keys)


def attrgetter(*paths: str) -> Any:
    def get(of: Any) -> Any:
        found = tuple(reduce(attribute, path.split("."), of) for path in paths)
        return found[0] if len(paths) == 1 else found

    return get


def attribute(of: Any, name: str) -> Any:
    getter = getattr(of, "_toolloop_get_" + name, None)
    return getattr(of, name) if getter is None else getter()


def add(a: Any, b: Any) -> Any:
    return a + b


def sub(a: Any, b: Any) -> Any:
    return a - b


def mul(a: Any, b: Any) -> Any:
    return a * b
