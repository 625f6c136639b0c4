"""Input past each limit of docs/limits.md: `python -m tests.fuzz.limit_cases [CONSTANT...]`.

Each case has a process of its own, under a cap on memory and on processor time.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from minipool.cli.run_queued import batches
from minipool.dag.reader import Options, read_dag
from minipool.errors import MinipoolError
from minipool.languages.classad import ERROR, ClassAd, parse
from minipool.languages.config.gpus import discovery_options
from minipool.languages.config.loading import config_from_text
from minipool.languages.config.slots import slot_layout
from minipool.languages.submit.description import from_text
from minipool.membership.provision import read_configs
from minipool.mpi.pmi import PmiError, PmiServer
from minipool.runtime.net.connection import _pack
from minipool.system.home import Home
from minipool.system.layout import PoolLayout
from minipool.web.parameters import words
from tests.fuzz.bound_cases import BOUNDS
from tests.schedd.rig import Rig

MEMORY_BYTES = 2 * 2**30
PROCESSOR_SECONDS = 60


def lines(template, count):
    return "".join(template.format(n=n, next=n + 1) + "\n" for n in range(count))


def evaluate(text, **attributes):
    ad = ClassAd({name: {"expr": value} for name, value in attributes.items()})
    if parse(text).evaluate(ad) is ERROR:
        raise MinipoolError("error")


def config(text, name="A0", **files):
    write(files)
    config_from_text(text).text(name)


def write(files):
    for name, text in files.items():
        Path(name).write_text(text)


def submit(text):
    from_text(f"executable = a\n{text}\n").build(1, cwd=os.getcwd(), environ={}, dry_run=True)


def enqueue(ad, count=1):
    ad = {"Cmd": "/bin/true", "Iwd": "/", **ad}
    Rig().ask("Submit", cluster=1, token="token", count=count, ad=ad)


def dag(**files):
    write(files)
    read_dag(next(iter(files)), os.getcwd(), Options())


def pmi(text):
    PmiServer(Mock(), range(1), [0], 1).feed(0, text.encode())


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def tree(line, depth, leaf=""):
    """Files of which each names the next twice."""
    files = {f"f{n}": (line * 2).format(f"f{n + 1}", "a", f"f{n + 1}", "b") for n in range(depth)}
    return files | {f"f{depth}": leaf}


DOUBLING = {f"L{n}": f"strcat(L{n + 1}, L{n + 1})" for n in range(60)} | {"L60": '"x"'}
CHAIN = {f"A{n}": f"A{n + 1} + 1" for n in range(5000)} | {"A5000": "1"}
NODES = lines("JOB n{n} a.sub", 5000)

# By constant: what the refusal must say, and the input.
CASES = {
    "languages.classad.limits.MAX_TEXT": ("1,048,576", lambda: parse('"' + "x" * 2**26 + '"')),
    "languages.classad.limits.MAX_TOKENS": ("100,000", lambda: parse("1+" * 400_000 + "1")),
    "languages.classad.limits.MAX_DEPTH": (
        "deep",
        lambda: parse("(" * 40_000 + "1" + ")" * 40_000),
    ),
    "languages.classad.limits.MAX_STEPS": ("error", lambda: evaluate("L0", **DOUBLING)),
    "languages.classad.limits.MAX_REFERENCE_DEPTH": ("error", lambda: evaluate("A0", **CHAIN)),
    "languages.classad.limits.MAX_PATTERN": (
        "error",
        lambda: evaluate('regexp("((a{999}){999}){999}", "")'),
    ),
    "languages.classad.limits.MAX_REGEX_SECONDS": (
        "error",
        lambda: evaluate(f'regexp("(a|aa)+$", "{"a" * 99}b")'),
    ),
    "languages.macros.limits.MAX_FILE_BYTES": ("64", lambda: config("include : /dev/zero")),
    "languages.macros.limits.MAX_COMMAND_SECONDS": (
        "60",
        lambda: config("include command : sleep 70"),
    ),
    "languages.macros.limits.MAX_INCLUDE_DEPTH": (
        "20",
        lambda: config("include : f", f="include : f"),
    ),
    "languages.macros.limits.MAX_INCLUDES": (
        "2,?000",
        lambda: config("include : f0", **tree("include : {}\n#{}\n", 18)),
    ),
    "languages.macros.limits.MAX_IF_DEPTH": ("64", lambda: config("if true\n" * 10**5)),
    "languages.macros.limits.MAX_EXPANSION_DEPTH": (
        "100",
        lambda: config(lines("A{n} = $(A{next})", 5000)),
    ),
    "languages.macros.limits.MAX_VALUE_LENGTH": (
        "4,?194,?304|4 MB",
        lambda: config(lines("A{n} = $(A{next})$(A{next})", 12) + "A12 = " + "x" * 2**20),
    ),
    "languages.macros.limits.MAX_REFERENCES": (
        "50,?000",
        lambda: config(
            "A0 = "
            + lines("$(B{n})", 10**5).replace("\n", "")
            + "\n"
            + lines("B{n} = $ENV(X:)", 10**5)
        ),
    ),
    "languages.config.slots.MAX_SLOTS": (
        "10,?000",
        lambda: slot_layout(config_from_text("NUM_CPUS = 999999999\nNUM_SLOTS = 999999999")),
    ),
    "languages.config.gpus.MAX_GPUS": ("1024", lambda: discovery_options(["-repeat", "9" * 9])),
    "system.layout.MAX_LOCAL_NODES": (
        "256",
        lambda: read_configs(Home("."), PoolLayout(10**10)),
    ),
    "languages.submit.limits.MAX_JOBS": ("2,000,000", lambda: submit("queue 999999999999")),
    "languages.submit.limits.MAX_QUEUE_STATEMENTS": ("100,000", lambda: submit("queue\n" * 10**6)),
    "languages.submit.limits.MAX_ITEM_FIELDS": (
        "20,000,000",
        lambda: submit(f"queue {lines('v{n}', 999).replace(chr(10), ' ')} in ({'1 ' * 10**5})"),
    ),
    "languages.submit.limits.MAX_EXPANDED_CHARACTERS": (
        "1,024 MB",
        lambda: submit(f"arguments = $(Process){'x' * 10**5}\nqueue 1000000"),
    ),
    "protocol.attributes.MAX_NODES": (
        "100,?000",
        lambda: submit("universe = mpi\nmachine_count = 999999999\nqueue"),
    ),
    "daemons.schedd.model.dependencies.MAX_AWAITED_CLUSTERS": (
        "10,000",
        lambda: enqueue({"AfterJobs": " ".join(map(str, range(2, 10**5)))}),
    ),
    "cli.run_queued.MAX_GANGS": (
        "10,000",
        lambda: batches(Mock(), ["true"], {"machine_count": 2}, ["a"] * 10**6, (), ()),
    ),
    "protocol.wire.MAX_MESSAGE_BYTES": ("256 MB", lambda: _pack(["x" * (257 << 20)])),
    "daemons.schedd.model.vetting.MAX_ATTRIBUTES": (
        "10000",
        lambda: enqueue({f"A{n}": 1 for n in range(10**5)}),
    ),
    "daemons.schedd.model.vetting.MAX_LIST_DEPTH": ("32 deep", lambda: enqueue({"A": nested(200)})),
    "daemons.schedd.model.vetting.MAX_AD_BYTES": ("8 MB", lambda: enqueue({"A": "x" * 2**25})),
    "daemons.schedd.model.vetting.MAX_GANG_AD_BYTES": (
        "64 MB",
        lambda: enqueue({"JobUniverse": 11, "A": "x" * 2**20}, 10**5),
    ),
    "daemons.schedd.model.vetting.MAX_BOOKKEEPING_STEPS": (
        "JobPrio takes too long",
        lambda: enqueue({n: {"expr": e} for n, e in (DOUBLING | {"JobPrio": "L0"}).items()}),
    ),
    "protocol.requests.MAX_SEARCH_CHARACTERS": ("200", lambda: words({"q": "x" * 10**6})),
    "dag.limits.MAX_NODES": ("500,000", lambda: dag(w=lines("JOB n{n} a.sub", 600_000))),
    "dag.limits.MAX_ITEMS": ("10,000,000", lambda: dag(w=NODES + "RETRY ALL_NODES 1\n" * 10**5)),
    "dag.limits.MAX_FILES": ("20,000", lambda: dag(**tree("INCLUDE {}\n#{}\n", 30))),
    "dag.limits.MAX_NESTING": (
        "32 deep",
        lambda: dag(**{f"f{n}": f"INCLUDE f{n + 1}" for n in range(50)}),
    ),
    "dag.limits.MAX_NAME_LENGTH": ("1000", lambda: dag(w=f"JOB {'n' * 10**6} a.sub")),
    "mpi.pmi.MAX_LINE_BYTES": ("4096", lambda: pmi("x" * 10**7)),
    "mpi.pmi.MAX_KEYS_PER_RANK": ("1024", lambda: pmi(lines("cmd=put key={n} value=v", 10**5))),
    "mpi.spawn_request.MAX_REQUEST_BYTES": (
        "131072",
        lambda: pmi("mcmd=spawn\n" + lines("arg{n}=x", 10**5)),
    ),
}
SLOW = {
    "languages.macros.limits.MAX_COMMAND_SECONDS",
    "languages.submit.limits.MAX_QUEUE_STATEMENTS",
    "dag.limits.MAX_NODES",
    "dag.limits.MAX_ITEMS",
}


def try_case(name, folder):
    if sys.platform == "linux":  # elsewhere the cap on memory cannot be set
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))
    os.chdir(folder)
    if name in BOUNDS:
        BOUNDS[name]()
    else:
        wanted, case = CASES[name]
        with pytest.raises((MinipoolError, PmiError), match=wanted):
            case()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{name:56}{time.process_time():6.2f} s {megabytes:5} MB", flush=True)


def main(names):
    failed = []
    for name in names or CASES | BOUNDS:
        with tempfile.TemporaryDirectory() as folder:
            child = multiprocessing.get_context("fork").Process(
                target=try_case, args=(name, folder)
            )
            child.start()
            child.join()
        failed += [name] if child.exitcode else []
    sys.exit(f"Failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
