"""`nodeproof explain`."""

import sys

import click

from nodeproof.cli.launch import LEAN, launch
from nodeproof.engine import saved_file
from nodeproof.engine.saved_files import SavedFiles
from nodeproof.model import shipped
from nodeproof.model.target import Target
from nodeproof.plugin.arguments import Given
from nodeproof.plugin.start import Invocation
from nodeproof.reports import explanation, results


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="Print verdicts.json instead.")
@click.option("--instance-type", metavar="TYPE", help="The profile to hold counts and speeds against.")
@click.option("--thresholds", metavar="FILE", help="A file to lay over the shipped thresholds.")
def explain(files: tuple[str, ...], as_json: bool, instance_type: str | None, thresholds: str | None) -> int:
    """Judge saved tool output, with the checks that a live run uses.

    Each file counts as one node, and is recognised by its content. - is standard input.
    """
    saved = {name: saved_file.read(name) for name in dict.fromkeys(files)}
    arguments = [
        *("--nodes=files", "--level=deep", *LEAN),
        *([f"--instance-type={instance_type}"] if instance_type else []),
        *([f"--thresholds={thresholds}"] if thresholds else []),
    ]
    given = Given([Target(name, name) for name in saved], SavedFiles(saved))
    invocation = Invocation(given, default_paths=[str(shipped.CHECKS)], unsaved=True)
    status = launch(arguments, invocation, own_settings=True)
    if invocation.record and as_json:
        click.echo(results.as_json(invocation.record), nl=False)
    elif invocation.record:
        explanation.show(invocation.record, sys.stdout)
    return status
