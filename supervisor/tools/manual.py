"""The tool that reads Pepe's own manual."""

from functools import cache
from pathlib import Path

from pepe.protocol.errors import ToolError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.tools.tool import ToolContext


@cache
def pages() -> dict[str, Path]:
    # The folder lies beside the packages, in a checkout and in an installed copy alike.
    return {path.stem: path for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))}


def docs(ctx: ToolContext, name: str = "") -> str:
    """Read a page of the manual of Pepe, the runtime that you run in. With no name, list the pages."""
    if not (name := name.strip().lower().removeprefix("docs/").partition("#")[0].removesuffix(".md")):
        return "\n".join(f"{page}: {_title(path)}" for page, path in pages().items())
    if name not in pages():
        raise ToolError(f"There is no page {one_line(name, 80)!r}.{suggest(name, pages())} With no name I list them.")
    return pages()[name].read_text(encoding="utf-8")


def _title(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
