"""`condor-shims`: installs HTCondor's command names."""

import shlex
from pathlib import Path

import click

from minipool.cli.display import json_option, print_result
from minipool.compat import COMMANDS
from minipool.compat.shims import module_folder, write_shims


@click.command("condor-shims")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
def condor_shims(folder: Path, as_json: bool) -> None:
    """Write condor_submit, condor_q and their kin into DIR.

    With DIR/python on PYTHONPATH, HTCondor's Python bindings use the pool too.

    They act on the pool in $MINIPOOL_HOME. A file that is not one of them is never replaced.
    """
    paths = write_shims(folder.absolute())
    export = f'export PATH={shlex.quote(str(folder.absolute()))}:"$PATH"'
    text = f"Wrote {len(COMMANDS)} commands. To use them:\n  {export}\n"
    if python := module_folder(folder.absolute()):
        export = f'export PYTHONPATH={shlex.quote(str(python))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        text += f"For programs that import htcondor2 or htcondor:\n  {export}"
    else:
        text += f"The Python bindings need another folder: {folder / 'python'} is a file."
    print_result(list(map(str, paths)), text, as_json)
