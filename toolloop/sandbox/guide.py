"""What the model is told of the sandbox's Python, before it tries and after."""

WHAT_EXISTS = (
    "Modules: asyncio (gather, also with return_exceptions; Semaphore, Lock, Queue, create_task, TaskGroup, "
    "as_completed, wait, run), base64, bisect, collections, copy, csv, dataclasses, datetime, decimal, functools, "
    "hashlib, heapq, io (StringIO), itertools, json, math, operator, pprint, random, re, statistics, string, time, "
    "typing, unicodedata, urllib.parse. No others, and no open() or network. "
    "Not available: subclasses of built-in types (Exception, Enum, NamedTuple, TypedDict), super(), classmethod, "
    "staticmethod, async generators, cancelling tasks. Generators run to their end at once. "
    "The clock stands still: sleep returns at once and timeouts never fire."
)
# The description of run_program. Chat Completions allows 1,024 characters.
GUIDE = (
    "Run Python that calls tools, for many calls or large results. You see only prints and the last expression. "
    "Await each call, at top level too; calls under asyncio.gather go out together. A failed call raises RuntimeError. "
    + WHAT_EXISTS
)
