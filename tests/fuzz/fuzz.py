"""Coverage-guided fuzzing: `python tests/fuzz/fuzz.py TARGET [-max_total_time=600] [CORPUS]`.

The only exception that a target may raise is its own clean error. Options go to libFuzzer.
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import atheris
import msgspec

from minipool.languages.config.checking import check_config

REPOSITORY = Path(__file__).resolve().parents[2]

with atheris.instrument_imports(include=["minipool"]):
    from minipool.errors import MinipoolError
    from minipool.languages import classad
    from minipool.languages.config.loading import config_from_text
    from minipool.languages.config.slots import slot_layout
    from minipool.languages.submit.description import from_text
    from minipool.mpi import pmi

EXPRESSIONS = [
    'TARGET.Memory >= 1024 && regexp("^a(b|c)+$", Name, "i") ? {1, 2.5e3}[0] : [a = 1; b = a].b',
    'strcat(substr("abc", -1), toUpper("x"), formatTime(0, "%F"), split("a b")[1]) =?= undefined',
    'quantize(sum({1, 2}) << 3, {4}) % 2 ?: real("1") + int(relTime("1+02:03")) + pow(2, -1)',
    'A = "text"\nB = stringListMember("a", "a,b") || eval("A") is error\nC = absTime("2020-01-02")',
]
SUBMITS = [
    'executable = a\narguments = "x \'y z\'"\nenvironment = "A=1"\nrequest_memory = 2GB\n+X = 1\n'
    "if defined a\nlog = $Fn(x)$INT(Step,%03d)\nendif\nmax_retries = 2\n"
    "queue 2 a,b from (\n1 2\n)\n",
    "executable = a\nrequest_gpus = 1\nconcurrency_limits = a:2\nqueue x in [1:3] (a, b, c)\n",
]
CONFIGS = [
    "A = $(B:x) $ENV(C) $INT(1+2) $CHOICE(0,a,b)\n"
    "if version >= 8.1\nSTART = $(START) && A\nendif\n",
    "use POLICY : Desktop\nuse FEATURE : StaticSlots\nX @=end\n1\n@end\nMEMORY = 4 * 1024\n",
    "SLOT_TYPE_1 = cpus=2, memory=25%, disk=1/4\nNUM_SLOTS_TYPE_1 = 2\nMACHINE_RESOURCE_x = a b\n",
]
PMI = [
    b"cmd=init pmi_version=1\ncmd=get_my_kvsname\ncmd=put key=a value=b c\ncmd=barrier_in\n\0"
    b"cmd=barrier_in\ncmd=get key=a\nmcmd=spawn\nendcmd\ncmd=abort exitcode=3 message=x\n"
]


def text_of(data):
    return data.decode(errors="replace")


def fuzz_classad(data):
    text = text_of(data)
    with contextlib.suppress(MinipoolError):
        expr = classad.parse(text)
        ad = classad.ClassAd({"Name": "ab", "Memory": 2048, "Self": {"expr": text}})
        classad.unparse(expr.evaluate(ad, ad))
        str(expr), expr.references, expr.volatile
    with contextlib.suppress(MinipoolError):
        classad.format_ad(classad.parse_ad(text).to_plain())


def fuzz_submit(data):
    if not re.search(rb"\d{4}|\*|\d[eE]|<<", data):  # a large count is slow, but no fault
        with contextlib.suppress(MinipoolError):
            cluster = from_text(text_of(data)).build(1, cwd=os.getcwd(), environ={}, dry_run=True)
            msgspec.msgpack.encode([cluster.ad, cluster.columns])


def fuzz_config(data):
    with contextlib.suppress(MinipoolError):
        config = config_from_text(text_of(data))
        check_config(config)
        slot_layout(config)


class Listener:
    def __getattr__(self, name):
        return lambda *_: None


def fuzz_pmi(data):
    server = pmi.PmiServer(Listener(), range(2), [0, 0], 4)
    server.name("world")
    for number, chunk in enumerate(data.split(b"\0")):
        with contextlib.suppress(pmi.PmiError):
            server.feed(number % 2, chunk)
        server.release({})


def frames_of_a_pool():
    """Real traffic to start from, and a target that feeds it to every daemon of a running pool."""
    with atheris.instrument_imports(include=["minipool"], exclude=["tests.sim"]):
        from tests.sim.daemon import Daemon
        from tests.sim.network import Network
        from tests.sim.scenario import Scenario
        from tests.sim.world import World
    from minipool.protocol.identity import Principal
    from minipool.runtime.core.base import Core
    from minipool.runtime.core.context import Context
    from minipool.runtime.core.driver import Driver

    frames, kinds = {}, {}
    carry, attach = Network._carry, Daemon.attach

    def record(self, source, target, far, frame, arrive):
        frames[bytes(re.sub(rb"[^A-Za-z]", b"", frame)[:24])] = frame
        carry(self, source, target, far, frame, arrive)

    def note(self, core, *arguments, **options):
        kinds[type(core)] = None
        attach(self, core, *arguments, **options)

    Network._carry, Daemon.attach = record, note
    Scenario(World(1)).play()

    def quiet(kind):
        """A core that decodes what `kind` does, and then does nothing."""
        names = [*Core.__abstractmethods__, "on_message", "on_request"]
        methods = dict.fromkeys(names, lambda *_: None)
        tables = {"accepts": kind.accepts, "requests": kind.requests}
        return Driver(type("Quiet", (Core,), methods | tables)(Context("i")), "daemon")

    drivers = [quiet(kind) for kind in kinds]

    def fuzz_messages(data):
        for driver in drivers:
            if driver.core.requests:
                driver.from_client(b"route", Principal("daemon", "head"), data)
            driver.from_server("schedd", data)
            for peer in driver.core.accepts:  # as the body of a packet, from every kind of peer
                driver._dispatch(peer, [msgspec.Raw(data)])
            driver.finish_turn(), driver.take_frames()

    packets = [msgspec.msgpack.decode(frame) for frame in frames.values()]
    bodies = [body for packet in packets if packet[0] == "Data" for body in packet[4]]
    return fuzz_messages, [*frames.values(), *map(msgspec.msgpack.encode, bodies)]


def confine(folder):
    """Submit and config files can run commands and name any file. Here they may not."""
    ours = (folder, str(REPOSITORY), sys.prefix, sys.base_prefix)

    def audit(event, arguments):
        if event == "subprocess.Popen":
            raise PermissionError(13, "Not while fuzzing")
        touches = event in ("open", "os.scandir", "os.listdir") and isinstance(arguments[0], str)
        if touches and not os.path.abspath(arguments[0]).startswith(ours):
            raise PermissionError(13, "Not while fuzzing")

    os.chdir(folder)
    sys.addaudithook(audit)


def main(target, *options):
    examples = [path.read_text() for path in sorted(REPOSITORY.glob("examples/*/*.sub"))]
    function, seeds = {
        "classad": lambda: (fuzz_classad, EXPRESSIONS),
        "submit": lambda: (fuzz_submit, SUBMITS + examples),
        "config": lambda: (fuzz_config, CONFIGS),
        "pmi": lambda: (fuzz_pmi, PMI),
        "messages": frames_of_a_pool,
    }[target]()
    folder = os.path.realpath(tempfile.mkdtemp(prefix="minipool-fuzz-"))
    for number, seed in enumerate(seeds):
        Path(folder, f"seed{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
    fixed = [f"-artifact_prefix={os.getcwd()}/", "-timeout=20", "-max_len=2048"]
    corpora = [os.path.abspath(option) for option in options if not option.startswith("-")]
    flags = [option for option in options if option.startswith("-")]
    if os.fork() == 0:  # libFuzzer ends its process without unwinding
        confine(folder)
        atheris.Setup([sys.argv[0], *fixed, *flags, *corpora, folder], function)
        atheris.Fuzz()
    code = os.waitstatus_to_exitcode(os.wait()[1])
    shutil.rmtree(folder)
    sys.exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
