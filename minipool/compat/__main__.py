"""What a shim runs: `python -m minipool.compat condor_q ARGUMENTS`."""

import os
import signal
import sys
from importlib import import_module

from minipool.compat import COMMANDS
from minipool.errors import MinipoolError
from minipool.system.files import os_message
from minipool.system.memory import tune_gc


def main(name: str, words: list[str]) -> int | str:
    tune_gc()
    module, _, function = COMMANDS[name].partition(":")
    try:
        code: int | None = getattr(import_module(f"minipool.compat.{module}"), function)(words)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except MinipoolError as error:
        return f"ERROR: {name}: {error}"
    except OSError as error:
        return f"ERROR: {name}: {os_message(error)}"
    return code or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
