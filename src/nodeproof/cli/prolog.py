"""`nodeproof prolog`."""

import os
from pathlib import Path

import click

from nodeproof.model.errors import BadInput
from nodeproof.prolog import child, install
from nodeproof.prolog import settings as prolog_settings
from nodeproof.prolog.call import Call
from nodeproof.prolog.checks import CheckRequest, CheckResult
from nodeproof.prolog.log import Log
from nodeproof.prolog.run import PrologRun


@click.command()
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help=f"Default: {prolog_settings.DEFAULT}.")
@click.option("--print-script", is_flag=True, help="Print the script and the slurm.conf lines to install.")
def prolog(config: Path | None, print_script: bool) -> int:
    """Check this node before a Slurm job, or as Slurm's health check. A hardware fault drains it.

    Run by hand, it prints what the passive checks find and changes nothing.
    """
    call = Call.read(os.environ)
    if print_script or not call.by_slurm:
        settings = prolog_settings.with_parallelcluster(prolog_settings.load(config))
        if not print_script:
            return int(PrologRun(call, settings, Log(None, call.node), _run_checks).run())
        path = config.absolute() if config else prolog_settings.DEFAULT
        click.echo(install.script(path, settings.budget, by_default=not config), nl=False)
        return 0
    subject = f"{call.node} {call.title}"
    log = Log(Path(prolog_settings.LOG), subject)
    try:
        settings = prolog_settings.load(config)
        log = Log(Path(settings.log), subject)
        unfit = PrologRun(call, prolog_settings.with_parallelcluster(settings), log, _run_checks).run()
    except Exception as error:
        log.say(
            f"nothing was decided: {error if isinstance(error, BadInput | child.Failed) else child.describe(error)}"
        )
        return 0
    if unfit:
        click.echo(install.UNFIT)
    return int(unfit)


def _run_checks(request: CheckRequest) -> CheckResult:
    from nodeproof.cli.local import run_checks  # A prolog that is switched off does not wait for pytest.

    return run_checks(request)
