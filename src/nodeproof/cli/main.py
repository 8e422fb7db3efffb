"""The `nodeproof` command and its exit statuses."""

import atexit
import gc
import importlib
import sys
import traceback

import click

from nodeproof.model.errors import BadInput, ServiceError
from nodeproof.model.text import printable

# Each is the function of that name in the module of that name, imported only when it is used.
_COMMANDS = ("run", "explain", "rejudge", "diff", "history", "baseline", "recover", "prolog", "watch", "sim")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"nodeproof.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """With each first sentence whole. click would cut it at the line's end."""
        commands = ((name, self.get_command(ctx, name)) for name in _COMMANDS)
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(200)) for name, command in commands if command])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nodeproof")
def nodeproof() -> None:
    """Hardware validation for GPU and Trainium clusters."""


def main() -> int:
    gc.set_threshold(50_000, 20, 100)  # Collecting while modules load finds nothing, and slows the start.
    atexit.register(gc.freeze)
    try:
        return int(nodeproof.main(standalone_mode=False) or 0)
    except (BadInput, ServiceError) as error:
        print(f"ERROR: {printable(str(error))}", file=sys.stderr)
        return 4
    except click.ClickException as error:
        error.show()
        return 4
    except click.Abort:
        return 2
    except Exception:
        traceback.print_exc()
        return 3
