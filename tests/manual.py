"""The examples in the README and the docs."""

import re
from typing import NamedTuple

from running import CHECKOUT

DOCS = CHECKOUT / "docs"
README = CHECKOUT / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


class Step(NamedTuple):
    command: str
    shown: list[str]
    """The lines that the page gives as its output. `...` stands for any text."""

    def unseen(self, output):
        """Those that the output lacks. Where a line was wrapped makes no difference."""
        text = " ".join(output.split())
        parts = {line: (re.escape(" ".join(part.split())) for part in line.split("...")) for line in self.shown}
        return [line for line in self.shown if not re.search(".*".join(parts[line]), text)]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def steps(page):
    """Its commands, in order."""
    found = []
    for language, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line in block.splitlines():
            if language == "sh" or line.startswith("$ "):
                found.append(Step(re.sub(r" +# .*", "", line.removeprefix("$ ")), []))
            else:
                found[-1].shown.append(line)
    return found
