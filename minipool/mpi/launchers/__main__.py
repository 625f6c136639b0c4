"""Behind `mpirun` and `mpiexec` here: turns into the launcher of the program's own MPI."""

import os
import shutil
import signal
import sys

from minipool.mpi import flavor, openmpi


def _own_launcher(words: list[str], path: str) -> str | None:
    """The launcher of the MPI that the program among `words` uses, if that shows."""
    if (found := flavor.of_words(words, ".", os.environ)) is None:
        return None
    if found.flavor == "openmpi":
        return openmpi.find_mpirun(found, {"PATH": path})
    folders = [path, *(f"{prefix}/bin" for prefix in found.prefixes)]
    return shutil.which("mpiexec.hydra", path=":".join(folders))


def main(script: str, *words: str) -> None:
    name = os.path.basename(script)
    path = ":".join(each for each in os.get_exec_path() if not os.path.exists(f"{each}/hydra.conf"))
    launcher = _own_launcher(list(words), path) or shutil.which(name, path=path)
    if launcher is None:
        sys.exit(f"{name}: there is no MPI launcher on this job's PATH.")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execv(launcher, [launcher, *words])


if __name__ == "__main__":
    main(*sys.argv[1:])
