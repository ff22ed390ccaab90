"""`make docs`: writes the pages that come from the code."""

from pathlib import Path

import cli_reference
import config_reference

DOCS = Path(__file__).parent.parent / "docs"
PAGES = {"cli.md": cli_reference.page, "config-reference.md": config_reference.page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
