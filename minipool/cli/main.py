"""The `minipool` command. A subcommand's module is imported only when it is called."""

import sys
from importlib import import_module

import click

from minipool.errors import MinipoolError
from minipool.system.files import os_message
from minipool.version import __version__

# By section of the help: each command's module in this package, and its name there.
SECTIONS = {
    "The pool": {
        "up": "pool:up",
        "down": "pool:down",
        "restart": "pool:restart",
        "backup": "pool:backup",
        "status": "status:status",
        "reconfig": "pool:reconfig",
        "drain": "admin:drain",
        "undrain": "admin:undrain",
        "web": "web:web",
        "userprio": "admin:userprio",
        "doctor": "doctor.command:doctor",
        "config": "config:config",
    },
    "Hosts and users": {
        "invite": "join:invite",
        "join": "join:join",
        "node": "join:node",
        "user": "user:user",
        "login": "user:login",
        "grow": "grow:grow",
    },
    "Jobs": {
        "submit": "submit:submit",
        "run": "run:run",
        "rerun": "rerun:rerun",
        "dag": "dag:dag",
        "q": "queue:q",
        "history": "queue:history",
        "wait": "wait:wait",
        "logs": "logs:logs",
        "exec": "exec:execute",
        "fetch": "fetch:fetch",
        "why": "why:why",
        "usage": "usage:usage",
        "rm": "actions:rm",
        "hold": "actions:hold",
        "release": "actions:release",
        "vacate": "actions:vacate",
        "suspend": "actions:suspend",
        "continue": "actions:resume",
        "checkpoint": "actions:checkpoint",
        "edit": "edit:edit",
        "mpiexec": "mpiexec:mpiexec",
    },
    "Tools": {
        "eval": "evaluate:evaluate",
        "simulate": "simulate:simulate",
        "condor-shims": "shims:condor_shims",
    },
}
COMMANDS = {name: target for section in SECTIONS.values() for name, target in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"minipool.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            rows = [(name, c.get_short_help_str(70)) for name, c in commands.items() if c]
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="minipool")
def minipool() -> None:
    """An HTCondor-style batch pool.

    Start with `minipool up`, then `minipool submit FILE` or `minipool run -- COMMAND`. The pool
    keeps everything in $MINIPOOL_HOME (default ~/.minipool).
    """


def main() -> None:
    """Runs a command so that a user's mistake is a short message, never a traceback."""
    try:
        minipool.main(prog_name="minipool")
    except MinipoolError as error:
        sys.exit(f"minipool: {error}")
    except OSError as error:
        sys.exit(f"minipool: {os_message(error)}")
