"""Gives each of examples/ a page, so that a link to one works in a clone and on the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_files(files: Files, config: MkDocsConfig) -> None:
    for path in sorted(EXAMPLES.glob("[!_]*.py")):
        page = f"# examples/{path.name}\n\n````python\n{path.read_text('utf-8')}````\n"
        files.append(File.generated(config, f"programs/{path.stem}.md", content=page))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"(?<=\]\()((?:\.\./)*)\.\./examples/(\w+)\.py", r"\1programs/\2.md", markdown)
