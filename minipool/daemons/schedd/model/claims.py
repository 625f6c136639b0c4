"""The machines that the schedd can reach, and the claims that it holds on them."""

from collections import Counter

from minipool.daemons.schedd.model.actions import Action
from minipool.daemons.schedd.model.autoclusters import AutoCluster, AutoClusters
from minipool.daemons.schedd.model.roster import Roster
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.execution import Hello, ReleaseClaim
from minipool.protocol.ids import NEGOTIATOR, STARTD, RunId, peer_name
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import ClaimEnded
from minipool.runtime.core.context import Context, Timer


class ScheddClaim:
    """One claim: requested until it has a `slot`, then idle, or busy with a `run`."""

    def __init__(self, match: Claim, autocluster: AutoCluster | None) -> None:
        self.match = match  # as the negotiator made it
        self.id, self.machine = match.id, match.machine
        self.peer = peer_name(STARTD, match.machine)
        self.autocluster = autocluster  # whose jobs it may run next; None after `StopReuse`
        self.is_recalled = False  # the negotiator wants it back, which an executor heeds
        self.slot: Ad | None = None
        self.port = 0  # that its node keeps free for a gang
        self.run: RunId | None = None
        self.gang: list[ScheddClaim] | None = None  # the claims gathered with it, until they launch
        self.requested_for: AutoCluster | None = None  # likewise
        self.shared_cluster = 0  # whose shared ad its startd has
        self.expiry: Timer | None = None

    @property
    def negotiated(self) -> bool:
        return self.match.slot != SUBMIT_SIDE_SLOT


class Claims:
    def __init__(self, ctx: Context[Action], autoclusters: AutoClusters) -> None:
        self._ctx = ctx
        self._autoclusters = autoclusters
        self.machines: dict[str, Hello] = {}  # those that are linked
        self.roster = Roster()
        self.by_id: dict[str, ScheddClaim] = {}
        self.by_machine: dict[str, dict[str, ScheddClaim]] = {}
        self.by_run: dict[RunId, ScheddClaim] = {}
        self.freed: list[ScheddClaim] = []  # to be reused or released at the end of the turn
        self.unreported: dict[str, ScheddClaim] = {}  # the negotiator lacks what runs on them
        self.submit_side: Counter[str] = Counter()  # by user

    def add(self, match: Claim, autocluster: AutoCluster | None) -> ScheddClaim:
        claim = self.by_id[match.id] = ScheddClaim(match, autocluster)
        self.by_machine.setdefault(match.machine, {})[match.id] = claim
        if not claim.negotiated:
            self.submit_side[match.submitter] += 1
        if autocluster is not None:
            autocluster.claims += 1
        return claim

    def on(self, machine: str) -> list[ScheddClaim]:
        return list(self.by_machine.get(machine, {}).values())

    def owned(self, claim_id: str, machine: str) -> ScheddClaim | None:
        """The claim with this id, unless it is on another machine than the one that names it."""
        claim = self.by_id.get(claim_id)
        return claim if claim is not None and claim.machine == machine else None

    def occupy(self, claim: ScheddClaim, run: RunId) -> None:
        if run in self.by_run:  # by a run that a restored queue did not know, and is killing
            self.release(self.by_run[run])
        claim.run = run
        self.by_run[run] = self.unreported[claim.id] = claim

    def on_run_ended(self, run: RunId, machine: str, still_open: bool, refusal: str | None) -> None:
        claim = self.by_run.get(run)
        if claim is None or claim.machine != machine:
            return
        del self.by_run[run]
        claim.run = None
        if still_open and refusal is None:
            self.freed.append(claim)
        else:
            self.release(claim, refusal)

    def retire(self, claim: ScheddClaim) -> None:
        """Lets no further job start on a claim."""
        if (autocluster := claim.autocluster) is not None:
            claim.autocluster = None
            autocluster.claims -= 1
            self._autoclusters.changed[autocluster] = None

    def release(self, claim: ScheddClaim, refusal: str | None = None) -> None:
        """Gives a claim back: to the startd first, so that it has room for the next match."""
        if self.by_id.pop(claim.id, None) is None:
            return
        del self.by_machine[claim.machine][claim.id]
        if not self.by_machine[claim.machine]:
            del self.by_machine[claim.machine]
        self.unreported.pop(claim.id, None)
        if claim.run is not None:
            del self.by_run[claim.run]
        if claim.expiry is not None:
            claim.expiry.cancel()
        self.retire(claim)
        self._ctx.send(claim.peer, ReleaseClaim(claim.id))
        if claim.negotiated:
            self._ctx.send(NEGOTIATOR, ClaimEnded(claim.id, refusal))
        else:
            self.submit_side[claim.match.submitter] -= 1
