"""`nodeproof run`."""

import click

from nodeproof.cli.launch import launch
from nodeproof.model import shipped
from nodeproof.model.errors import BadInput
from nodeproof.plugin.start import Invocation


# Only --help: with -h too, click would pick the letter out of an argument such as -khost.
@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.option("--nodes", metavar="SPEC", help="Host ranges, a file, local, slurm:, k8s:, hyperpod:, demo or sim:.")
@click.option("--checks", multiple=True, metavar="DIR", help="A site's checks, to run as well. Repeatable.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[PYTEST ARGUMENTS] [PATHS]")
def run(nodes: str | None, checks: tuple[str, ...], arguments: tuple[str, ...]) -> int:
    """Test nodes with the built-in checks, in any folder.

    Paths, where given, replace the built-in checks. Every option of `pytest --nodes` applies: --level,
    --preflight, --ssh-config, --ssh-user, --instance-type, --thresholds, --accept, --expect-nodes, --fail-on,
    --report-dir, --resume, --retest, --history, --bug-reports, --ec2-status, --cloudwatch,
    --sim-fault, and pytest's own. `pytest --help` describes them.
    """
    if nodes is None and not {"--resume", "--retest"} & {argument.partition("=")[0] for argument in arguments}:
        raise BadInput("say which nodes to test, with --nodes")
    invocation = Invocation(default_paths=[str(shipped.CHECKS)], added_paths=list(checks))
    return launch([*([] if nodes is None else [f"--nodes={nodes}"]), *arguments], invocation)
