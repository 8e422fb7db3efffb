"""The options that `nodeproof recover` and `nodeproof watch --recover` share."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import click

from nodeproof.recovery.backends import NAMES, Choice
from nodeproof.recovery.machine import Policy

Function = TypeVar("Function", bound=Callable[..., Any])

_SECONDS = click.IntRange(0, 10**8)
_OPTIONS: dict[str, dict[str, Any]] = {
    "--with": {"type": click.Choice(NAMES), "help": "What takes nodes out of service."},
    "--policy": {"type": click.Choice(["automatic", "none"]), "help": "none only marks. Default: automatic."},
    "--max-nodes": {"type": click.IntRange(1), "metavar": "N", "help": "The breaker's limit of nodes an hour."},
    "--platform": {
        "type": click.Choice(["plain", "hyperpod", "parallelcluster", "ec2"]),
        "help": "What is under the scheduler. All but ec2 are found by themselves.",
    },
    "--cluster": {"metavar": "NAME", "help": "For --with hyperpod, if the run's --nodes did not name it."},
    "--taint-key": {"metavar": "KEY", "help": "Of the Kubernetes label and taint. Default: nodeproof/node-anomaly."},
    "--reboot-command": {"metavar": "CODE", "help": "Shell code that reboots the node $NODEPROOF_NODE."},
    "--replace-command": {"metavar": "CODE", "help": "Shell code that replaces it."},
    "--notice": {"type": _SECONDS, "metavar": "SECONDS", "help": "From the mark to the first eviction. Default: 0."},
    "--drain-timeout": {"type": _SECONDS, "metavar": "SECONDS", "help": "The wait for work to leave. Default: 3600."},
    "--repair-timeout": {"type": _SECONDS, "metavar": "SECONDS", "help": "The wait for a new boot. Default: 3600."},
}


def _key(option: str) -> str:
    return "backend" if option == "--with" else option[2:].replace("-", "_")


def recovery_options(command: Function) -> Function:
    for option, settings in reversed(_OPTIONS.items()):
        command = click.option(option, _key(option), **settings)(command)
    return command


def choice(given: Mapping[str, Any]) -> Choice:
    return Choice(**{field.name: given[field.name] for field in fields(Choice)})


def policy(given: Mapping[str, Any]) -> Policy:
    named = {"notice": "notice", "drain_seconds": "drain_timeout", "repair_seconds": "repair_timeout"}
    seconds = {field: given[key] for field, key in named.items() if given[key] is not None}
    return Policy(repairs=given["policy"] != "none", **seconds)


def arguments(given: Mapping[str, Any]) -> list[str]:
    """As they would be typed."""
    return [f"{option}={given[_key(option)]}" for option in _OPTIONS if given[_key(option)] is not None]
