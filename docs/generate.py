"""Writes the pages that are made from the code: `make docs`. A test fails if they are out of date."""

import ast
import json
import re
import runpy
from pathlib import Path
from typing import Any

import msgspec

from nodeproof.hardware.base import HARDWARE, Tool
from nodeproof.model import shipped
from nodeproof.model.record import Record
from nodeproof.model.verdict import Level
from nodeproof.thresholds.keys import KEYS
from nodeproof.thresholds.layers import Layers, load_shipped

DOCS = Path(__file__).parent
_FIELD = re.compile(r"^(Verdicts|Thresholds|Run against): ", re.MULTILINE)
_MADE = "Made from the code by `make docs`."


def _level(function: Any, module: dict[str, Any]) -> Level:
    """The highest of the probes that a function uses, directly or through the module's fixtures."""
    tool: Tool[Any] | None = getattr(function, "nodeproof_tool", None)
    if tool:
        return tool.level
    code = function.__code__
    fixtures = [module[name].__wrapped__ for name in code.co_varnames[: code.co_argcount] if name in module]
    return max((_level(fixture, module) for fixture in fixtures), default=Level.PASSIVE)


def _check(name: str, module: dict[str, Any]) -> str:
    function, common = module[name], module.get("pytestmark", [])
    marks = {
        m.name for m in (*getattr(function, "pytestmark", ()), *(common if isinstance(common, list) else [common]))
    }
    level = max([_level(function, module), *(level for level in Level if level.value in marks)])
    what, *rest = (" ".join(part.split()) for part in _FIELD.split(re.sub(r"\n +", "\n", function.__doc__)))
    fields = dict(zip(rest[::2], rest[1::2], strict=True))
    if not {"Verdicts", "Run against"} <= fields.keys():
        raise ValueError(f"the docstring of {name} must say 'Verdicts:' and 'Run against:'")
    if unknown := set(re.findall(r"`(\w+\.\w+)`", fields.get("Thresholds", ""))) - KEYS.keys():
        raise ValueError(f"{name} names thresholds that do not exist: {unknown}")
    nodes = ", ".join(kind for kind in HARDWARE if kind in marks) or "all"
    lines = [f"Level: `{level}`. Nodes: {nodes}.", *(f"{title}: {text}" for title, text in fields.items())]
    return f"### `{name.removeprefix('test_')}`\n\n{what}\n\n" + "".join(f"- {line}\n" for line in lines)


def checks() -> str:
    parts = [
        f"# Checks\n\n{_MADE} No check has run on a real accelerator or RDMA card. Each says what it has run "
        "against: *captured output* came from real machines, *reconstructed output* was written to a tool's "
        "published format, and a *stand-in* is a program or library that answers in a tool's place.\n"
    ]
    for path in sorted(shipped.CHECKS.glob("*/test_*.py"), key=lambda path: (path.parent.name != "instance", path)):
        module = runpy.run_path(str(path))
        summary = " ".join((ast.get_docstring(ast.parse(path.read_text())) or "").split())
        parts.append(f"## {path.parent.name}/{path.name}\n\n{summary}\n")
        parts += [_check(name, module) for name in module if name.startswith("test_")]
    return "\n".join(parts)


def threshold_keys() -> str:
    layers = Layers(load_shipped())
    defaults = layers.resolve("")
    rows = []
    for key, (_, unit, meaning) in KEYS.items():
        section, name = key.split(".")
        value = getattr(getattr(defaults, section), name)
        by_type = any(key in layer for file in layers.files for _, layer in file.types)
        shown = f"`{json.dumps(value, default=str)}`" if key in defaults.origins or value else ""
        guess = " (a guess)" * (key in defaults.origins and defaults.origins[key].guess)
        default = ", ".join(filter(None, (shown + guess, "by type" * by_type)))
        rows.append(f"| `{key}` | {unit} | {default} | {meaning.replace('|', '&#124;')} |\n")
    return (
        f"# Threshold keys\n\n{_MADE} [thresholds.toml](../thresholds.toml) gives each shipped value's source.\n\n"
        f"| Key | Unit | Default | Meaning |\n|---|---|---|---|\n{''.join(rows)}\n"
        f"## Profiles\n\n{', '.join(f'`{name}`' for name in layers.types)}\n"
    )


def verdicts_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Record)}
    return json.dumps(schema, indent=2) + "\n"


PAGES = {"checks.md": checks, "threshold-keys.md": threshold_keys, "verdicts.schema.json": verdicts_schema}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make(), encoding="utf-8")
