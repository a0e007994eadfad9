"""A conversation's files in the journal."""

import asyncio
import hashlib
import mimetypes
import re
import unicodedata
from pathlib import PurePosixPath

from toolloop import jsontext, limits
from toolloop.errors import ToolError
from toolloop.journal.attempt import Attempt, Conversation
from toolloop.journal.entries import Content, File
from toolloop.journal.store import Unreadable, patiently

_NAME_CHARS = 200
_CONTENT_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_EXCEL = {".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}


def clean_name(name: str) -> str:
    """A name that is safe in a header, a mail and a folder: no path, and no control or direction characters."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    kept = "".join("_" if unicodedata.category(char)[0] == "C" or char in ':*?"<>|' else char for char in last)
    return kept.strip(" .")[-_NAME_CHARS:] or "file"


def entry(name: str, data: bytes, content_type: str = "") -> File:
    """Blocks. Without a `content_type`, the name tells it."""
    name = clean_name(name)
    if not _CONTENT_TYPE.fullmatch(content_type := content_type.partition(";")[0].strip().lower()):
        content_type = (mimetypes.types_map | _EXCEL).get(
            PurePosixPath(name).suffix.lower(), "application/octet-stream"
        )
    return File(name=name, content_type=content_type, size=len(data), digest=hashlib.sha256(data).hexdigest()[:40])


async def add(conversation: Conversation, name: str, data: bytes, content_type: str = "") -> File:
    """Store a file that a call has made. Storing it again, as a repeated call does, changes nothing."""
    check_size(name, data)
    file = await asyncio.to_thread(entry, name, data, content_type)
    await patiently(lambda: conversation.contents[file.digest].claim(Content(data=data)))
    return file


def check_size(name: str, data: bytes) -> None:
    if len(data) > limits.FILE_BYTES:
        raise ToolError("too_large", f"{clean_name(name)} is over the limit of {limits.FILE_BYTES // limits.MB} MB.")


async def read(conversation: Conversation, file: File) -> bytes:
    if (content := await patiently(conversation.contents[file.digest].read)) is None:
        raise Unreadable(f"Conversation {conversation.uid} lacks a file; it may have been deleted.")
    return content.data


async def find(attempt: Attempt, name: str) -> File:
    """The conversation's newest attachment of that name, up to this run. Raises ToolError."""
    own = {file.name: file for file in attempt.request.attachments}
    if name not in own and attempt.request.reads_files:
        turn = int(attempt.root_run_id.rpartition("-")[2])
        runs = await attempt.conversation.root.runs(1, turn)
        own = {file.name: file for run in runs for file in run.request.attachments}
    if file := own.get(name) or own.get(clean_name(name)):
        return file
    known = jsontext.clip(", ".join(reversed(own)), 1000) or "none"
    raise ToolError("not_found", f"There is no attachment {jsontext.clip(name, 80)!r}. There are: {known}.")
