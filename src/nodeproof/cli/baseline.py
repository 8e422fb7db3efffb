"""`nodeproof baseline`."""

import math
from pathlib import Path
from typing import Any

import click
import msgspec

from nodeproof.engine import manifest
from nodeproof.fleet.baseline import limits
from nodeproof.inventory.names import fold
from nodeproof.model.errors import BadInput
from nodeproof.model.record import Record
from nodeproof.model.text import counted, one_line
from nodeproof.reports import results
from nodeproof.thresholds import file
from nodeproof.thresholds.site import Limit


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--output", "-o", type=click.Path(path_type=Path), metavar="FILE", help="Default: standard output.")
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
@click.option(
    "--margin", type=float, default=10, metavar="PERCENT", help="The least room under the median. Default: 10."
)
@click.option(
    "--verdict",
    type=click.Choice(["monitor", "inconclusive", "reboot", "replace"]),
    help="What missing a limit gives. Default: monitor.",
)
@click.option("--allow-simulated", is_flag=True, help="Take a simulated run, whose figures are of no real hardware.")
def baseline(
    run: Path, output: Path | None, force: bool, margin: float, verdict: str | None, allow_simulated: bool
) -> int:
    """Write a thresholds file with a floor or a ceiling for each metric, from the accepted nodes of a good run.

    Whatever the run's own thresholds file held is kept, so the new one takes its place.
    """
    if not (math.isfinite(margin) and 0 < margin < 100):
        raise BadInput(f"--margin takes a percentage above 0 and below 100, not {margin:g}")
    asked, record = manifest.read(run), results.read(run)
    if record.run.simulated and not allow_simulated:
        raise BadInput(f"{run} is a simulated run, so its figures are of no real hardware; see --allow-simulated")
    if record.run.stopped:
        raise BadInput(f"{run} is not a whole run: {record.run.stopped}")
    file.parse(asked.thresholds, "the run's thresholds", site=True)
    document = {"schema": file.SCHEMA, **msgspec.toml.decode(asked.thresholds)}
    found = _measured(record, margin)
    for instance_type, own in found.items():
        table = _table(document, instance_type).setdefault("metrics", {})
        for name, limit in own.items():
            chosen = verdict or table.get(name, {}).get("verdict", limit.verdict)
            bound = {"floor": limit.floor} if limit.ceiling is None else {"ceiling": limit.ceiling}
            table[name] = {**bound, "unit": limit.unit, "source": limit.source, "verdict": chosen}
    heading = f"# Limits from {_source(record)}, for --thresholds.\n"
    _write(heading + msgspec.toml.encode(document).decode(), output, force)
    for instance_type, own in found.items():
        _say(f"{instance_type or 'every type'}: {counted(len(own), 'limit')}")
    return 0


def _measured(record: Record, margin: float) -> dict[str, dict[str, Limit]]:
    good = [node for node in record.nodes if node.verdict.accepted]
    if not good:
        raise BadInput(f"run {record.run.id} accepted no node, so it cannot be a baseline")
    if bad := [node.name for node in record.nodes if not node.verdict.accepted]:
        _say(f"left out, as not accepted: {fold(bad)}")
    found = limits(good, margin, _source(record))
    # A table's name can hold neither nothing nor a comma.
    for nameless in [name for name in found if not name.strip() or "," in name]:
        own = found.pop(nameless)
        if len({node.instance_type for node in good}) == 1:
            found[""] = own
        else:
            names = fold(node.name for node in good if node.instance_type == nameless)
            _say(f"left out, as their type has no usable name (run them with --instance-type): {names}")
    if not found:
        raise BadInput(f"run {record.run.id} measured nothing to set a limit for; try a run at --level deep")
    return found


def _table(document: dict[str, Any], instance_type: str) -> dict[str, Any]:
    parent = document.setdefault("types", {}) if instance_type else document
    table: dict[str, Any] = parent.setdefault(file.type_name(instance_type) or "defaults", {})
    return table


def _source(record: Record) -> str:
    return one_line(f"{'SIMULATED ' if record.run.simulated else ''}run {record.run.id} at level {record.run.level}")


def _write(text: str, output: Path | None, force: bool) -> None:
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        with output.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise BadInput(f"{output} exists; choose another file, or give --force") from None
    except OSError as error:
        raise BadInput(f"cannot write {output}: {error.strerror}") from None


def _say(message: str) -> None:
    click.echo(one_line(message, 1000), err=True)
