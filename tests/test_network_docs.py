"""The commands on the pages about networks, Trainium and like nodes print what the pages show."""

import re
import shlex

import pytest
from running import CHECKOUT


@pytest.mark.long
@pytest.mark.parametrize("page", ["network.md", "trainium.md", "peers.md"])
def test_the_commands_of_a_page(operator, page):
    blocks = re.findall(r"^```(sh|text)\n(.*?)^```", (CHECKOUT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    commands = [line for language, text in blocks if language == "sh" for line in text.splitlines()]

    runs = [operator.command(*shlex.split(command)) for command in commands]

    assert [run.status for run in runs] == [1] + [0] * (len(runs) - 1)
    for shown in (text for language, text in blocks if language == "text"):
        assert " ".join(shown.split()) in " ".join(runs[0].output.split())
