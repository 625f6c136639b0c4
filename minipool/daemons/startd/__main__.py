"""The startd's shell: `python -m minipool.daemons.startd MACHINE [--joined]`."""

import logging
import os
import sys
from functools import partial
from typing import Never

from minipool.checkpoint.probe import probe_platform
from minipool.daemons.startd import host, system
from minipool.daemons.startd.background import Background
from minipool.daemons.startd.core import Startd
from minipool.daemons.startd.gpus import nvidia
from minipool.daemons.startd.gpus.devices import NO_DRIVER, Discovery, Sample
from minipool.daemons.startd.helper_link import HelperLink
from minipool.daemons.startd.mover_link import MoverLink
from minipool.daemons.startd.settings import Settings
from minipool.errors import MinipoolError
from minipool.mpi import launchers
from minipool.protocol.claims import Cause
from minipool.protocol.ids import COLLECTOR, SCHEDD, STARTD, RunId, peer_name
from minipool.protocol.starter import Quit, ToStarter
from minipool.protocol.transfer import RECEIPTS, ToMover
from minipool.runtime.core.handlers import Handlers
from minipool.runtime.net.shell import Shell
from minipool.system import apptainer
from minipool.system.home import Home, read_document, write_document
from minipool.system.master_record import OLD_STARTER
from minipool.system.ports import reserve_for_gang
from minipool.system.starter_link import STOP_SECONDS, StarterLink, lease_clock, stop_starter
from minipool.transfer.urls import plugins

log = logging.getLogger(__name__)


class StartdShell:
    def __init__(self, home: Home, machine: str, joined: bool) -> None:
        self._home = home
        self._machine = machine
        self._directory = home.node_directory(machine)
        self._drain_file = self._directory / "drain.json"
        self._notes = self._directory / host.NOTES
        self._has_old_starter = (self._directory / OLD_STARTER).exists()
        self._shell = shell = Shell[host.Action, host.Event](
            home, peer_name(STARTD, machine), lease_clock(joined)
        )
        start_starter = partial(StarterLink, home, machine, joined)
        start_mover = partial(MoverLink, home, machine, joined)
        self._starter = HelperLink(shell, "starter", start_starter, ToStarter, host.StarterLost())
        self._mover = HelperLink(shell, "mover", start_mover, ToMover, host.MoverLost())
        self._background = Background(shell)
        self._performers = (
            Handlers[Never]()
            .on(ToStarter, self._starter.outbox.append)
            .on(ToMover, self._mover.outbox.append)
            .on(host.HostAction, self._serve)
        )
        system.place_sandboxes(self._directory, shell.config.text("EXECUTE"))
        self._starter.open()
        self._notes.mkdir(mode=0o700, exist_ok=True)
        settings = Settings(shell.config)
        may_have_apptainer = settings.apptainer or apptainer.find("")
        facts = host.Host(
            locate=system.Locator(shell.contact),
            submit_side=not joined,
            pool_home=str(home.root),
            node_directory=str(self._directory),
            path=system.default_path(),
            platform=probe_platform(),
            activity=system.measure_activity(settings.console_devices),
            login=system.login_for,
            draining=self._saved_drain(),
            attributes=system.describe_system(),
            variables=launchers.job_defaults(system.default_path()),
            gpus=None if nvidia.program() else NO_DRIVER,
            visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
            head=shell.contact.host,
            reserve_port=reserve_for_gang,
            apptainer=None if may_have_apptainer else host.NO_APPTAINER,
        )
        self._core = Startd(shell.ctx, shell.identity(), shell.config, facts)

    def run(self) -> int:
        shell = self._shell
        shell.attach(self._core)
        shell.dial(COLLECTOR)
        shell.dial(SCHEDD)
        shell.run(self._perform)
        nvidia.abandon()
        self._mover.close()
        if not shell.is_restarting:
            self._starter.await_exit(STOP_SECONDS)
            stop_starter(self._home, self._machine)
        return self._core.exit_code

    def _perform(self, actions: list[host.Action]) -> None:
        for action in actions:
            self._performers.of(type(action))(action)
        self._starter.send()
        self._mover.send()
        if self._has_old_starter and self._core.node.linked and not self._core.runs.live():
            self._replace_starter()

    def _replace_starter(self) -> None:
        """Puts a starter of this release in place of one from before a restart."""
        if self._shell.ctx.finished or not self._starter.is_open:
            return
        log.info("Replacing the starter, which is from before the restart and has no job")
        self._starter.outbox.append(Quit())
        self._starter.send()
        self._starter.await_exit(STOP_SECONDS)
        self._starter.open()
        self._has_old_starter = False
        (self._directory / OLD_STARTER).unlink(missing_ok=True)

    def _serve(self, action: host.HostAction) -> None:
        match action:
            case host.RemoveNotes(run):
                for name in _note_names(run):
                    (self._notes / name).unlink(missing_ok=True)
            case host.SweepNotes(runs):
                for name in set(os.listdir(self._notes)).difference(*map(_note_names, runs)):
                    (self._notes / name).unlink(missing_ok=True)
            case host.MeasureActivity(devices):
                self._shell.driver.event(system.measure_activity(devices))
            case host.ProbePlatform():
                self._shell.driver.event(host.PlatformProbed(probe_platform()))
            case host.ProbeGpus():
                failed = Discovery([], "the search for them failed; see the startd's log")
                self._background.run(partial(nvidia.discover, self._home), failed)
            case host.ProbePlugins(paths):
                unknown = host.PluginsProbed(paths, [], ["the probe failed; see the startd's log"])
                self._background.run(partial(_probe_plugins, paths), unknown)
            case host.ProbeApptainer(setting):
                broken = host.ApptainerProbed(problem="its probe failed; see the startd's log")
                self._background.run(partial(system.probe_apptainer, setting), broken)
            case host.SampleGpus():
                self._background.run(nvidia.sample, Sample({}, {}, {}))
            case host.SaveDrain(cause):
                self._save_drain(cause)

    def _saved_drain(self) -> Cause | None:
        file = self._drain_file
        return Cause(*read_document(file)["cause"]) if file.exists() else None

    def _save_drain(self, cause: Cause | None) -> None:
        try:
            if cause is None:
                self._drain_file.unlink(missing_ok=True)
            else:
                write_document(self._drain_file, {"cause": [cause.code, cause.message, cause.fix]})
        except OSError as error:
            log.info("The drain will not survive a restart of this startd: %s", error)


def _note_names(run: RunId) -> tuple[str, str]:
    return str(run), f"{run}{RECEIPTS}"


def _probe_plugins(paths: list[str]) -> host.PluginsProbed:
    found, problems = plugins.discover(paths)
    return host.PluginsProbed(paths, list(found), problems)


def main(machine: str, *options: str) -> int:
    try:
        return StartdShell(Home.locate(), machine, "--joined" in options).run()
    except MinipoolError as error:
        log.error("%s", error)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
