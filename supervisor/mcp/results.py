"""A tool's result as text. What is not text is described, so that the model knows it was there."""

import json
from typing import Any


def as_text(result: dict[str, Any]) -> str:
    """`result` is a CallToolResult as JSON."""
    blocks = result.get("content") or []
    parts = [_block(block) for block in blocks]
    # A server that sends text as well is asked by the protocol to repeat the structured value in it.
    if "structuredContent" in result and not any(block["type"] == "text" for block in blocks):
        parts.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    return "\n".join(parts) or "(no output)"


def _block(block: dict[str, Any]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"text": str(text), "uri": uri}}:
            return f"[resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data), "uri": uri} as resource}:
            return _left_out(f"resource {uri}", resource, data)
        case {"type": "resource_link", "uri": uri}:
            about = "".join(f", {block[key]}" for key in ("name", "mimeType", "description") if key in block)
            return f"[link to {uri}{about}]"
        case {"type": kind, "data": str(data)}:
            return _left_out(kind, block, data)
    return f"[content of type {block.get('type')}, not shown]"


def _left_out(what: str, block: dict[str, Any], base64: str) -> str:
    return f"[{what}: {block.get('mimeType', 'binary')}, {len(base64.rstrip('=')) * 3 // 4} bytes, not shown]"
