"""An editor's prompt as a message. Only what the editor sent is used: no path or address is ever opened."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from acp import schema as s

from stepwell.acp import folders, markdown
from stepwell.kernel.format.files import MEDIA_TYPES, File
from stepwell.kernel.format.messages import Message

Block = (
    s.TextContentBlock
    | s.ImageContentBlock
    | s.AudioContentBlock
    | s.ResourceContentBlock
    | s.EmbeddedResourceContentBlock
)


def as_message(blocks: Sequence[Block], source: Path | None, *, is_workflow: bool) -> Message:
    """It blocks while it decodes files. `source` is the folder that the agent has a copy of."""
    parts = [_part(block, source, is_workflow) for block in blocks]
    return Message.user(*(part for part in parts if isinstance(part, File) or part.strip()))


def _part(block: Block, source: Path | None, is_workflow: bool) -> str | File:
    if isinstance(block, s.TextContentBlock):
        return block.text
    if isinstance(block, s.ImageContentBlock | s.AudioContentBlock):
        name = _name(block.uri or "") if isinstance(block, s.ImageContentBlock) else ""
        suffix = next((f".{x}" for x, kind in MEDIA_TYPES.items() if kind == block.mime_type), "")
        return _file(block.data, name if "." in name else block.type + suffix, block.mime_type)
    if isinstance(block, s.ResourceContentBlock):
        inner = _in_workspace(block.uri, source)
        if inner is None:
            return f"A link, whose content is not attached: {markdown.span(block.uri)}"
        return f"In the workspace: {markdown.span(inner)}"
    resource = block.resource
    name = _name(resource.uri) or "resource"
    if isinstance(resource, s.BlobResourceContents):
        return _file(resource.blob, name, resource.mime_type)
    # An attachment is put at the top of the workspace, and the model would edit that instead of the original.
    if (inner := _in_workspace(resource.uri, source)) or is_workflow:
        lines = f" ({markdown.span(part)})" if (part := resource.uri.partition("#")[2]) else ""
        return f"From {markdown.span(inner or name)}{lines} in the editor:\n{markdown.block(resource.text)}"
    is_text = (resource.mime_type or "").startswith("text/")
    return File(resource.text.encode(), name, (is_text and resource.mime_type) or "text/plain")


def _file(base64: str, name: str, media_type: str | None) -> File:
    return File(f"data:;base64,{base64}", name, media_type or "")


def _name(uri: str) -> str:
    return "" if uri.startswith("data:") else unquote(uri.split("#")[0].split("?")[0].rpartition("/")[2])


def _in_workspace(uri: str, source: Path | None) -> str | None:
    try:
        address = urlsplit(uri)
    except ValueError:
        return None
    if source is None or address.scheme != "file" or address.netloc not in ("", "localhost"):
        return None
    path = Path(url2pathname(address.path))
    return folders.relative(path, source) if path.is_absolute() else None
