"""A sorted list is a valid heap."""

from bisect import insort
from typing import Any

__all__ = ["heapify", "heappop", "heappush", "heappushpop", "heapreplace", "nlargest", "nsmallest"]

heappush = insort


def heapify(heap: Any) -> None:
    heap.sort()


def heappop(heap: Any) -> Any:
    return heap.pop(0)


def heappushpop(heap: Any, item: Any) -> Any:
    insort(heap, item)
    return heap.pop(0)


def heapreplace(heap: Any, item: Any) -> Any:
    smallest = heap.pop(0)
    insort(heap, item)
    return smallest


def nlargest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def nsmallest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]
