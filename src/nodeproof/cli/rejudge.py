"""`nodeproof rejudge`."""

from pathlib import Path

import click

from nodeproof.cli.launch import launch
from nodeproof.engine import manifest
from nodeproof.engine.sources import SavedRun
from nodeproof.model import shipped
from nodeproof.model.errors import BadInput
from nodeproof.model.record import Record
from nodeproof.plugin.arguments import Given
from nodeproof.plugin.start import Invocation
from nodeproof.reports import results


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--thresholds", metavar="FILE", help="Judge by this file, in place of the one that the run had.")
@click.option("--report-dir", metavar="DIR", help="The new run's folder. Default: a new one under reports/.")
def rejudge(run: Path, thresholds: str | None, report_dir: str | None) -> int:
    """Judge a run's saved evidence again, with no connection. The original stays as it is."""
    folder = run.resolve()
    asked = manifest.read(folder)
    if report_dir and Path(report_dir).resolve() == folder:
        raise BadInput("--report-dir must be another folder than the run's own")
    before = results.read(folder) if (folder / "verdicts.json").exists() else None
    arguments = [
        "--nodes=saved",
        f"--level={asked.level}",
        f"--instance-type={asked.instance_type}",
        f"--accept={asked.gate.accept}",
        f"--expect-nodes={asked.gate.expect_nodes}",
        f"--fail-on={asked.gate.fail_on}",
        *(["-k", asked.keyword] if asked.keyword else []),
        *(["-m", asked.markers] if asked.markers else []),
        *(f"--deselect={test}" for test in asked.deselect),
        *(f"--ignore={path}" for path in asked.ignore),
        *([f"--thresholds={thresholds}"] if thresholds else []),
        *([f"--report-dir={report_dir}"] if report_dir else []),
    ]
    invocation = Invocation(
        given=Given(asked.targets, SavedRun(folder), asked.simulated, asked.thresholds),
        default_paths=[path.replace(manifest.BUILT_IN, f"{shipped.ROOT}/", 1) for path in asked.paths],
    )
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
