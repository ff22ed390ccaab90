"""A file's text, or a command's output, as the model gets it."""

import re
from pathlib import Path

from pepe.protocol.text import well_formed

# Other tags stay as they are, so that the model can quote the file in an edit.
_ESCAPES = re.compile(r"<(?=\s*/\s*file(?![\w-])|\s*(?:/\s*)?(?:untrusted|system-reminder))", re.IGNORECASE)
_NOT_IN_A_NAME = re.compile(r'["<>\x00-\x1f]')


def file_block(path: Path, text: str) -> str:
    """A wrapper that neither the text nor the file's name can close."""
    name = _NOT_IN_A_NAME.sub(lambda found: f"&#{ord(found[0])};", well_formed(str(path)))
    body = defused(text).removesuffix("\n")
    return f'<file name="{name}">\n{body}\n</file>'


def defused(text: str) -> str:
    """Text that goes into the user's message, where it must not pass for a note of the runtime's."""
    return _ESCAPES.sub("&lt;", text)
