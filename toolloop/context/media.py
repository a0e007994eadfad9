"""The PDFs and images that go to the model with a request."""

import asyncio
import base64
from collections.abc import Sequence

import msgspec

from toolloop import limits
from toolloop.context.exchanges import Exchange
from toolloop.files import shelf
from toolloop.journal.attempt import Conversation
from toolloop.journal.entries import File, Position
from toolloop.model.protocols.shapes import Protocol


async def messages(
    conversation: Conversation, exchanges: Sequence[Exchange], protocol: Protocol
) -> dict[Position, bytes]:
    """The message that follows each user's message with such files. The newest are sent, as far as a request holds."""
    found: dict[Position, bytes] = {}
    room, images = limits.FILE_BYTES, limits.IMAGES
    for exchange in [exchange for exchange in reversed(exchanges) if exchange.media]:
        room -= sum(file.size for file in exchange.media)
        images -= sum(file.content_type.startswith("image/") for file in exchange.media)
        if room < 0 or images < 0:
            gone = "(The PDFs and images of that message are no longer shown. Ask for them again if you need them.)"
            found[exchange.position] = msgspec.json.encode(protocol.message("user", gone))
        else:
            contents = await asyncio.gather(*(shelf.read(conversation, file) for file in exchange.media))
            found[exchange.position] = await asyncio.to_thread(_encoded, exchange.media, contents, protocol)
    return found


def _encoded(files: list[File], contents: list[bytes], protocol: Protocol) -> bytes:
    parts = [
        protocol.media(file.name, f"data:{file.content_type};base64,{base64.b64encode(data).decode()}")
        for file, data in zip(files, contents, strict=True)
    ]
    return msgspec.json.encode(protocol.message("user", "") | {"content": parts})
