"""What mpirun, srun, torchrun and kubectl put before each line of saved output."""

import re
from collections import defaultdict

_SENDER = r"\[\d+,\d+\](?=<std)|\[(?:rank ?\d+|pod/[\w./-]+)\]| *\d+(?=: )"
_TAG = re.compile(rf"^(?:({_SENDER})(?:<std(?:out|err)>)?:?)?(?: ?\d{{4}}-\d\d-\d\dT[\d:.]+Z)?", re.M)


def untagged(text: str) -> str:
    return _TAG.sub("", text)


def by_sender(text: str) -> list[str]:
    """The lines of each process, without their tags."""
    lines: dict[str | None, list[str]] = defaultdict(list)
    for line in text.splitlines(keepends=True):
        if tag := _TAG.match(line):
            lines[tag[1]].append(line[tag.end() :])
    return ["".join(own) for own in lines.values()]
