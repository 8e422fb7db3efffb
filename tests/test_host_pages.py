"""The commands in the pages on loads and on the host."""

import re
import shlex

import pytest
from running import CHECKOUT


@pytest.mark.parametrize("page", ["host.md", "loads.md"])
def test_the_documented_command_prints_what_the_page_shows(operator, page):
    command, shown = re.findall(r"```sh\nnodeproof run (.*)\n```\n\n    (.*)", (CHECKOUT / "docs" / page).read_text())[
        0
    ]

    run = operator.run(*shlex.split(command))

    assert shown.split() in [line.split() for line in run.output.splitlines()]
