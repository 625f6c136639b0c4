"""Describes a run to the starter and the mover: its command line, environment and files.

A `Launcher` serves the jobs of one shared ad on one claim, and keeps what they have in common.
"""

import math
import posixpath
from typing import Any

from minipool.checkpoint.notes import DIRECTORY_VARIABLE
from minipool.daemons.startd.container import put_in_container
from minipool.daemons.startd.host import NOTES, Host
from minipool.daemons.startd.job import checkpoint_exit_code, is_standard, memory_limit_kb
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import Grant, RunState, to_memo
from minipool.daemons.startd.slot import Slot
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd, format_ad
from minipool.protocol import starter
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, provisioned
from minipool.protocol.codes import NULL_FILE, Universe
from minipool.protocol.execution import Activate
from minipool.protocol.isolation import Isolation
from minipool.protocol.job_ad import elsewhere, plan
from minipool.protocol.job_ad.arguments import job_arguments
from minipool.protocol.job_ad.environment import job_environment
from minipool.protocol.message import Ad
from minipool.protocol.transfer import Site, UrlSettings, bridge_socket


def state_directory(paths: starter.RunPaths) -> str:
    """Where `minipool.checkpoint` keeps a run's state."""
    return f"{paths.directory}/state"


def image_directory(paths: starter.RunPaths, sequence: int) -> str:
    """Two take turns, so that a replayed report of one dump is never taken for the next."""
    return f"{paths.directory}/image-{sequence % 2}"


def _stream(path: str) -> str | None:
    return None if path in ("", NULL_FILE) else path


def client_of(job: ClassAd, host: Host) -> starter.Client | None:
    """The client that waits for a job, from the attributes of `minipool.transfer.streams`."""
    if not (token := job.string("ClientToken")):
        return None
    return client_at(
        host, token, job.string("ClientSocket"), job.string("ClientStreams").split(",")
    )


def client_at(host: Host, token: str, socket: str, streams: list[str]) -> starter.Client:
    """How this node reaches a client: at its own socket if both are on the head."""
    own = socket if host.submit_side else ""
    kinds = ("stdin" in streams, "stderr" not in streams, "window" in streams)
    return starter.Client(
        token.encode(), own or bridge_socket(host.node_directory), bool(own), *kinds
    )


class Launcher:
    def __init__(self, node: Node, slot: Slot, grant: Grant, shared: Ad) -> None:
        self.shared = shared
        self._node = node
        self._slot = slot
        self._grant = grant
        self._shared_ad = ClassAd(shared)
        self._login = node.host.login(self._shared_ad.string("Owner"))
        domain = self._shared_ad.string("FileSystemDomain")
        self._is_foreign = domain.lower() != node.settings.filesystem_domain.lower()
        self._commands = node.host.path.partition(":")[0]
        self.client = client_of(self._shared_ad, node.host)
        self._requests = [(f"Request{name}", amount) for name, amount in grant.resources.items()]
        self._provisioned = provisioned(grant.resources)
        self._cpus = max(1, grant.resources.get("Cpus", 1))
        self._own_names: tuple[str, ...] | None = None
        self._shared_text = ""
        self._environment_key: tuple[Any, ...] = ()
        self._environment: dict[str, str] = {}

    def job(self, own: Ad) -> ClassAd:
        """A job's ad, in which each request is the amount that it was matched with."""
        job = ClassAd(own, self._shared_ad)
        for request, granted in self._requests:
            asked = job.get(request)
            if type(asked) is dict:  # it may read what changes, such as MemoryUsage
                whole = self._slot.ad.get("SlotType") == "Static"
                asked = job.real(request, granted, self._slot.ad) if whole else granted
                job[request] = math.ceil(asked) if 0 <= asked < granted else granted
        return job

    def setup(self, record: RunState, job: ClassAd, lease_until: float) -> starter.Setup:
        own = record.order.own
        if record.order.run.attempt > 1:  # it has an earlier attempt's amounts
            own = own | self._provisioned
        if (names := tuple(own)) != self._own_names:
            hidden = {name.lower() for name in names}
            common = self.shared | self._provisioned
            visible = {name: v for name, v in common.items() if name.lower() not in hidden}
            self._own_names, self._shared_text = names, format_ad(visible)
        job_text = f"{self._shared_text}\n{format_ad(own)}\n"
        account, cgroups = self._login.account, self._node.settings.enforce_cgroups
        isolation = Isolation.for_job(
            job,
            account,
            cgroups,
            self.memory_limit_kb(job),
            self._cores(job),
            self._login.passwd_entry,
            self._cpus,
            self._node.settings.max_processes_per_cpu * self._cpus,
        )
        return starter.Setup(to_memo(record), lease_until, job_text, self._slot.text, isolation)

    def site(self, order: Activate, job: ClassAd, paths: starter.RunPaths) -> Site:
        ad = {name: job[name] for name in plan.ATTRIBUTES if name in job}
        directory = paths.scratch if order.sandbox else job.string("Iwd")
        notes = f"{self._node.host.node_directory}/{NOTES}/{order.run}"
        site = Site(order.run, ad, self._login.name, order.sandbox, directory, notes, order.guest)
        if order.sandbox and plan.has_urls(ad):
            site.urls = self._url_settings(order, job, paths)
        return site

    def _url_settings(self, order: Activate, job: ClassAd, paths: starter.RunPaths) -> UrlSettings:
        try:
            variables = self._variables(order, job, paths, paths.scratch, paths.directory)
        except MinipoolError:  # `program` reports it
            variables = {}
        settings, umask = self._node.settings, Isolation.for_job(job, None, False, 0).umask
        return UrlSettings(variables, umask, settings.transfer_plugins, *settings.url_limits)

    def program(
        self, record: RunState, job: ClassAd, paths: starter.RunPaths, site: Site | None
    ) -> starter.Program:
        """`site` is its sandbox. Raises MinipoolError for malformed arguments or environment."""
        order = record.order
        if site is not None:
            directory, names = record.shared_scratch or site.directory, plan.layout(site.ad)
            outputs = (posixpath.join(site.directory, name) for name in names[2:])
            names = plan.SandboxLayout(names.executable, names.stdin, *outputs)
        else:
            directory = job.string("Iwd")
            names = plan.SandboxLayout(*map(job.string, ("Cmd", "In", "Out", "Err")))
        argv = [posixpath.join(directory, names.executable), *job_arguments(job)]
        if order.sandbox or self._is_foreign:
            in_sandbox = job.string(elsewhere.SANDBOX_COMMAND) if order.sandbox else ""
            name = job.string(elsewhere.POOL_COMMAND) if self._is_foreign else ""
            argv = elsewhere.command_line(
                argv, directory, in_sandbox, name and f"{self._commands}/{name}"
            )
        # Where folders come home, temporary ones must not be among them.
        temporary = paths.directory if site and plan.has_nested_output(site.ad) else paths.scratch
        program = starter.Program(
            argv[0],
            argv,
            self._variables(order, job, paths, directory, temporary),
            directory,
            _stream(names.stdin),
            _stream(names.stdout),
            _stream(names.stderr),
            append=order.sandbox
            or order.checkpoint is not None
            or job.get("OutputMode") == "append",
            checkpoint_exit_code=checkpoint_exit_code(job),
            client=self.client,
            transferred=site is not None and posixpath.dirname(argv[0]) == directory,
        )
        if order.gang:
            mpi = job.get("JobUniverse") == Universe.MPI
            flavor = job.string("MpiFlavor", "auto").lower()
            stated = None if flavor == "auto" else flavor
            program.gang = starter.Gang(order.gang, mpi, stated, self._node.host.head)
        if is_standard(job):
            image = image_directory(paths, 0) if order.checkpoint else None
            program.kind = starter.UnderCriu(self._node.settings.criu, image)
        if job.boolean("WantContainer") or job.boolean("WantDocker"):
            gpus = self._node.gpus.variables(self._grant.devices.get("GPUs", ()))
            put_in_container(program, job, self._node.settings, site, self._login.home, gpus)
        return program

    def memory_limit_kb(self, job: ClassAd) -> int:
        if self._grant.claim.slot == SUBMIT_SIDE_SLOT:
            return 0
        return memory_limit_kb(job, self._slot.ad, self._node.settings.memory_limit_factor)

    def _cores(self, job: ClassAd) -> int:
        bind = job.string("CpuBind") or self._node.settings.cpu_bind
        return self._grant.resources.get("Cpus", 0) if bind.lower() == "cores" else 0

    def _variables(
        self, order: Activate, job: ClassAd, paths: starter.RunPaths, directory: str, temporary: str
    ) -> dict[str, str]:
        ranks = order.gang[order.run.node].ranks if order.gang else 1
        threads = max(1, job.integer("RequestCpus", 1, self._slot.ad) // ranks)
        key = (job.get("Environment"), job.get("InheritedEnvironment"), threads)
        if key != self._environment_key:
            self._environment = self._lasting_variables(job, threads)
            self._environment_key = key
        scratch = paths.scratch
        return {
            "HOME": self._login.home or scratch,
            "TMPDIR": temporary,
            "TMP": temporary,
            "TEMP": temporary,
            **self._environment,
            "PWD": directory,
            "_CONDOR_SCRATCH_DIR": directory if order.sandbox else scratch,
            "_CONDOR_JOB_IWD": directory,
            "_CONDOR_JOB_AD": paths.job_ad,
            "_CONDOR_MACHINE_AD": paths.machine_ad,
            "_CONDOR_PROCNO": str(order.run.node),
            "_CONDOR_NPROCS": str(len(order.gang)) if order.gang else "1",
            "MINIPOOL_JOB": f"{order.run.cluster}.{order.run.proc}",
            DIRECTORY_VARIABLE: state_directory(paths),
        }

    def _lasting_variables(self, job: ClassAd, threads: int) -> dict[str, str]:
        """Defaults, then the job's own, then those that only the pool may set."""
        host, devices = self._node.host, self._grant.devices
        variables = {
            "PATH": host.path,
            **(host.variables or {}),
            "USER": self._login.name,
            "LOGNAME": self._login.name,
            **dict.fromkeys(starter.THREAD_VARIABLES, str(threads)),
            **job_environment(job),
            "_CONDOR_SLOT": self._slot.name.partition("@")[0],
            "MINIPOOL_MACHINE": self._node.machine,
            **{f"_CONDOR_Assigned{name}": ",".join(units) for name, units in devices.items()},
        }
        if self._is_foreign:
            submitters = job.string(elsewhere.POOL_FOLDER)
            variables["PATH"] = elsewhere.search_path(variables["PATH"], submitters, self._commands)
        variables.update(self._node.gpus.variables(devices.get("GPUs", ())))
        if self._grant.claim.slot == SUBMIT_SIDE_SLOT:
            variables["MINIPOOL_HOME"] = host.pool_home
        return variables
