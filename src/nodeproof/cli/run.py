"""`nodeproof run`."""

import click

from nodeproof.cli.launch import launch
from nodeproof.model import shipped
from nodeproof.model.errors import BadInput
from nodeproof.plugin.options import OPTIONS
from nodeproof.plugin.start import Invocation


class _Run(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Options that `pytest --nodes` has too"):
            rows = (
                (f"{name} {o.get('metavar', '')}", o["help"] % ()) for name, o in OPTIONS.items() if name != "--nodes"
            )
            formatter.write_dl(list(rows))


# Only --help: with -h too, click would pick the letter out of an argument such as -khost.
@click.command(cls=_Run, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.option("--nodes", metavar="SPEC", help="Host ranges, a file, local, slurm:, k8s:, hyperpod:, demo or sim:.")
@click.option("--checks", multiple=True, metavar="DIR", help="A site's checks, to run as well. Repeatable.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[PYTEST ARGUMENTS] [PATHS]")
def run(nodes: str | None, checks: tuple[str, ...], arguments: tuple[str, ...]) -> int:
    """Test nodes with the built-in checks, in any folder.

    Paths, where given, replace the built-in checks. pytest's own options, such as -k, apply too.
    """
    if arguments == ("-h",):
        click.echo(click.get_current_context().get_help())
        return 0
    if nodes is None and not {"--resume", "--retest"} & {argument.partition("=")[0] for argument in arguments}:
        raise BadInput("say which nodes to test, with --nodes")
    invocation = Invocation(default_paths=[str(shipped.CHECKS)], added_paths=list(checks))
    return launch([*([] if nodes is None else [f"--nodes={nodes}"]), *arguments], invocation)
