"""The table that `dcgmi diag` prints without `-j`."""

import re

from nodeproof.hardware.nvidia.dcgm import documents
from nodeproof.hardware.nvidia.dcgm.diagnostic import Diagnostic, Subtest
from nodeproof.hardware.nvidia.dcgm.problem import Problem, gpu_named_in

MARKER = re.compile(r"\| Diagnostic +\| Result +\|")

_WIDTH = 45
"""Messages are cut into pieces of this length, also within a word."""
_STATUS = r"Pass|Fail|Warn|Skip|Not Run"
_OF_MANY = re.compile(rf"({_STATUS})(?: - (?:All|(GPU|CPU)s?: ([\d, ]+)))?")
_OF_ONE = re.compile(rf"([A-Za-z]+) ?(\d{{1,4}}): ({_STATUS})")
_MESSAGE = re.compile(r"(Warning|Error|Info)(?:: ([A-Za-z]+) ?(\d{1,4}))?")
_DEPLOYMENT = re.compile(
    r"software|\w+list|.* Library|Permissions.*|Persistence Mode|Environment Variables|Page Retirement.*"
    r"|Graphics Processes|Inforom|Fabric Manager"
)


def parse(text: str) -> Diagnostic:
    diagnostic = Diagnostic()
    for table in documents.tables(text, MARKER):
        if not table.whole:
            diagnostic.error = "its table is cut off"
        for label, cell in _unwrapped(table.rows):
            _add(diagnostic, label, cell.strip())
    return diagnostic


def _unwrapped(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    joined: list[tuple[str, list[str]]] = []
    for label, cell in rows:
        is_status = _OF_ONE.fullmatch(cell.strip()) or _OF_MANY.fullmatch(cell.strip())
        if joined and not label and not is_status:
            joined[-1][1].append(cell)
        else:
            joined.append((label, [cell]))
    return [(label, "".join(cell.rstrip().ljust(_WIDTH) for cell in cells)) for label, cells in joined]


def _add(diagnostic: Diagnostic, label: str, cell: str) -> None:
    if label == "DCGM Version":
        diagnostic.version = cell
    elif label == "GPU Device IDs Detected":
        diagnostic.listed_gpus = cell.count(",") + 1
        diagnostic.device_ids = cell.lower().replace(",", " ").split()
    elif label.endswith(("Detected", "Version")):
        return
    elif message := _MESSAGE.fullmatch(label):
        entity = f"{message[2]} {message[3]}" if message[2] else gpu_named_in(cell)
        if not diagnostic.tests:
            # The row of its test may have been left out of a paste.
            diagnostic.error = cell
            if (problem := Problem(cell, entity)).ids:
                diagnostic.tests.append(Subtest("unnamed", problems=[problem]))
        elif message[1] == "Info":
            diagnostic.tests[-1].info.append((entity, cell))
        else:
            diagnostic.tests[-1].problems.append(Problem(cell, entity))
    else:
        if label or not diagnostic.tests:
            diagnostic.tests.append(Subtest(label, bool(_DEPLOYMENT.fullmatch(label))))
        diagnostic.tests[-1].statuses += _statuses(cell)


def _statuses(cell: str) -> list[tuple[str, str]]:
    if one := _OF_ONE.fullmatch(cell):
        return [(f"{one[1]} {one[2]}", one[3])]
    if many := _OF_MANY.fullmatch(cell):
        return [(f"{many[2]} {number}", many[1]) for number in re.findall(r"[0-9]{1,4}", many[3] or "")] or [
            ("", many[1])
        ]
    return [("", cell)]
