"""Keeps each daemon's ads while its link is up, and passes changes on to the negotiator."""

from typing import Any, NamedTuple, Never

from minipool.errors import MinipoolError
from minipool.languages.classad.selection import project, selector
from minipool.protocol.ads import Advertise, Invalidate, ToCollector
from minipool.protocol.ids import MASTER, NEGOTIATOR, SCHEDD, STARTD, peer_kind, peer_machine
from minipool.protocol.message import Ad, Synced
from minipool.protocol.requests import CollectorRequest, Enrol, QueryAds
from minipool.runtime.core.advert import Identity, daemon_ad
from minipool.runtime.core.base import Core, Reconfigured, Shutdown
from minipool.runtime.core.context import Caller, Context

MAX_ADS_PER_DAEMON = 20_000
MAX_QUERY_SECONDS = 3.0  # well inside the silence that ends a link
AD_TYPES = {
    MASTER: ("DaemonMaster",),
    NEGOTIATOR: ("Negotiator",),
    SCHEDD: ("Scheduler",),
    STARTD: ("StartD", "Machine"),
}

AdKey = tuple[str, str]


class Enrolling(NamedTuple):
    """An action: the shell, which has the keyring, answers this request."""

    caller: Caller[Enrol]
    request: Enrol


class Collector(Core[Enrolling, Never, ToCollector, CollectorRequest]):
    accepts = dict.fromkeys(AD_TYPES, ToCollector)
    requests = CollectorRequest

    def __init__(self, ctx: Context[Enrolling], identity: Identity, config_stamp: str) -> None:
        super().__init__(ctx)
        self._own_ad = daemon_ad("Collector", identity.machine, identity, ctx.wall, config_stamp)
        self._ads: dict[str, dict[AdKey, Ad]] = {}  # by the peer that sent them

    def on_connect(self, peer: str) -> None:
        self._ads[peer] = {}
        if peer == NEGOTIATOR:
            for ad in self._all_ads():
                self.ctx.send(peer, Advertise(ad))
            self.ctx.send(peer, Synced())

    def on_disconnect(self, peer: str) -> None:
        for key in self._ads.pop(peer):
            self.ctx.send(NEGOTIATOR, Invalidate(*key))

    def on_message(self, peer: str, message: ToCollector) -> None:
        match message:
            case Advertise(ad):
                if problem := self._objection(peer, ad):
                    self.ctx.log(f"Ignored an ad from {peer}: {problem}")
                    return
                self._ads[peer][ad["MyType"], ad["Name"]] = ad
                self.ctx.send(NEGOTIATOR, message)
            case Invalidate(my_type, name):
                if self._ads[peer].pop((my_type, name), None) is not None:
                    self.ctx.send(NEGOTIATOR, message)

    def on_request(self, caller: Caller[Any], request: CollectorRequest) -> None:
        if isinstance(request, Enrol):
            caller.principal.require("invite", to="admit another key")
            self.ctx.act(Enrolling(caller, request))
        else:
            self._query(caller, request)

    def _query(self, caller: Caller[QueryAds], request: QueryAds) -> None:
        caller.principal.require("daemon", "admin", "user", "node", to="read the pool's ads")
        wanted = selector(request.constraint)
        ads, my_types = [], frozenset(request.my_types)
        for ad in self._all_ads():
            if ad["MyType"] in my_types and wanted(ad):
                ads.append(ad)
            if request.constraint is not None and self.ctx.elapsed() > MAX_QUERY_SECONDS:
                raise MinipoolError("The constraint takes too long to evaluate. Simplify it.")
        if request.attributes is not None:
            names = frozenset(name.lower() for name in request.attributes)
            ads = [project(ad, names) for ad in ads]
        self.ctx.reply(caller, ads)

    def on_event(self, event: Reconfigured | Shutdown) -> None:
        if isinstance(event, Reconfigured):
            self._own_ad["ConfigStamp"] = event.config.stamp
        else:
            self.ctx.finished = True

    def _objection(self, peer: str, ad: Ad) -> str | None:
        name, machine = ad.get("Name"), peer_machine(peer)
        if ad.get("MyType") not in AD_TYPES[peer_kind(peer)] or not isinstance(name, str):
            return "it needs a Name, and a MyType that suits its daemon"
        if machine and (ad.get("Machine") != machine or name.rpartition("@")[2] != machine):
            return f"{name} is not its own machine"
        if len(self._ads[peer]) >= MAX_ADS_PER_DAEMON:
            return f"it already has {MAX_ADS_PER_DAEMON} ads"
        return None

    def _all_ads(self) -> list[Ad]:
        return [self._own_ad, *(ad for ads in self._ads.values() for ad in ads.values())]
