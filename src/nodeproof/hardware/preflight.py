"""Looks for the programs and rights that a node's commands need."""

from collections.abc import Sequence

from nodeproof.hardware.base import Tool, completed
from nodeproof.model.command import Command, Need, Result


def unmet(needs: Sequence[Need], key: str) -> Tool[list[Need]]:
    script = "".join(f"({need.test}\n) >/dev/null 2>&1 || echo 'missing {need_id(need)}'\n" for need in needs)

    def parse(result: Result) -> list[Need]:
        lines = completed(result).stdout.splitlines()
        return [need for need in needs if f"missing {need_id(need)}" in lines]

    return Tool("preflight", lambda _: Command(script=script + "true", timeout=30, needs=tuple(needs)), parse, key=key)


def need_id(need: Need) -> str:
    return "".join(letter if letter.isalnum() else "-" for letter in need.what)
