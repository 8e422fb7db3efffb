"""`nodeproof rejudge`."""

from pathlib import Path

import click

from nodeproof.cli.launch import launch
from nodeproof.model.record import Record
from nodeproof.plugin.start import Invocation
from nodeproof.reports import results


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--thresholds", metavar="FILE", help="Judge by this file, in place of the one that the run had.")
@click.option("--report-dir", metavar="DIR", help="The new run's folder. Default: a new one under reports/.")
def rejudge(run: Path, thresholds: str | None, report_dir: str | None) -> int:
    """Judge a run's saved evidence again, with no connection. The original stays as it is."""
    before = results.read(run) if (run / "verdicts.json").exists() else None
    options = {"--nodes": "saved", "--thresholds": thresholds, "--report-dir": report_dir}
    arguments = [f"{option}={value}" for option, value in options.items() if value]
    invocation = Invocation(rejudged=run)
    status = launch(arguments, invocation, own_settings=True)
    if before and invocation.record:
        _show_changes(before, invocation.record)
    return status


def _show_changes(before: Record, after: Record) -> None:
    old = {node.name: node.verdict for node in before.nodes}
    changed = [node for node in after.nodes if node.verdict != old.get(node.name)]
    click.echo(
        f"Changed since run {before.run.id}:" if changed else f"No verdict has changed since run {before.run.id}."
    )
    for node in changed:
        click.echo(f"  {node.name}: {old.get(node.name)} -> {node.verdict}")
