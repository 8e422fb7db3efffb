"""Which checks a run was asked for: to label a narrowed run, and to ask for the same again."""

from pathlib import Path

import pytest

from nodeproof.engine.manifest import BUILT_IN
from nodeproof.model import shipped

OPTIONS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
}
"""The options that choose tests, by pytest's name for each."""


def paths(config: pytest.Config) -> list[str]:
    """Absolute, but for the built-in checks."""
    return [_portable(config, argument) for argument in config.args]


def narrowed(config: pytest.Config, deselected: int) -> str:
    option, chosen = config.option, paths(config)
    parts = [f"{flag} {value}" for flag, value in (("-k", option.keyword), ("-m", option.markexpr)) if value]
    parts += [f"--deselect {value}" for value in option.deselect or ()]
    parts += [f"--ignore {value}" for value in (*(option.ignore or ()), *(option.ignore_glob or ()))]
    if deselected and not parts:
        parts.append(f"{deselected} deselected")
    if f"{BUILT_IN}checks" not in chosen:
        parts.append("only " + " ".join(path.removeprefix(BUILT_IN) for path in chosen))
    return ", ".join(parts)


def _portable(config: pytest.Config, argument: str) -> str:
    name, separator, rest = argument.partition("::")
    path = (config.invocation_params.dir / Path(name)).resolve()
    if path.is_relative_to(shipped.CHECKS):
        return f"{BUILT_IN}{path.relative_to(shipped.ROOT)}{separator}{rest}"
    return f"{path}{separator}{rest}"
