"""The code in the pages of the manual."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def script_of(page, fence="python"):
    """The page's blocks, each line at the number that it has in the page.

    Those that need a setting, such as a bucket, are fenced as `py`, and run where that is made.
    """
    text, script = text_of(page), ""
    for block in re.finditer(rf"^ *```{fence}\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script
