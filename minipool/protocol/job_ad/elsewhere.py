"""How a node reads a job whose paths were written on another host. No I/O.

The client sets these attributes at submit.
"""

import posixpath

from minipool.protocol.job_ad.arguments import split_words

# The command of the submitter's own minipool installation that Cmd is, and their folder.
POOL_COMMAND = "PoolCommand"
POOL_FOLDER = "PoolCommandFolder"
# The whole command line for a sandbox that stands in for Iwd. Such a job prefers Iwd itself.
SANDBOX_COMMAND = "SandboxCommand"


def command_line(argv: list[str], directory: str, in_sandbox: str, own_command: str) -> list[str]:
    """`in_sandbox` and `own_command`, unless empty, replace the line and its program."""
    if words := split_words(in_sandbox):
        argv = [posixpath.join(directory, words[0]), *words[1:]]
    return [own_command or argv[0], *argv[1:]]


def search_path(path: str, submitters: str, own: str) -> str:
    """`path`, with this node's folder of commands wherever it has the submitter's."""
    folders = path.split(":")
    if submitters in folders and own != submitters:
        folders.insert(folders.index(submitters), own)
    return ":".join(folders)
