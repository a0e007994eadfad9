"""Tools that read attachments and make files."""

from toolloop import ToolCall, ToolError, tool


@tool
async def mirror(name: str, call: ToolCall) -> str:
    """Give an attachment back, reversed."""
    file = await call.attachment(name)
    call.add_file(f"../{name}\r\n.html", file.data[::-1], "text/html; charset=utf-8")
    return file.content_type


@tool
def export(megabytes: int, fail: bool, call: ToolCall) -> str:
    """Make a file."""
    call.add_file("在庫.bin", b"x" * (megabytes * 2**20))
    if fail:
        raise ToolError("broken", "The export broke.")
    return "made"
