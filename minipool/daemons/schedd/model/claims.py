"""The machines that the schedd can reach, and the claims that it holds on them."""

from minipool.daemons.schedd.model.groups import Group, Groups
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.execution import Hello, ReleaseClaim
from minipool.protocol.ids import NEGOTIATOR, STARTD, RunId, peer_name
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import ClaimEnded
from minipool.runtime.core.context import Context, Timer


class Held:
    """One claim: requested until it has a `slot`, then idle, or busy with a `run`."""

    def __init__(self, claim: Claim, group: Group | None) -> None:
        self.claim = claim
        self.peer = peer_name(STARTD, claim.machine)
        self.group = group  # whose jobs it may run next; None once recalled
        self.slot: Ad | None = None
        self.run: RunId | None = None
        self.gang: list[Held] | None = None  # the claims gathered with it, until they launch
        self.requested_for: Group | None = None  # likewise
        self.shared_cluster = 0  # whose shared ad its startd has
        self.expiry: Timer | None = None

    @property
    def negotiated(self) -> bool:
        return self.claim.slot != SUBMIT_SIDE_SLOT


class Claims:
    def __init__(self, ctx: Context, groups: Groups) -> None:
        self._ctx = ctx
        self._groups = groups
        self.machines: dict[str, Hello] = {}  # those that are linked
        self.by_id: dict[str, Held] = {}
        self.by_machine: dict[str, dict[str, Held]] = {}
        self.by_run: dict[RunId, Held] = {}
        self.freed: list[Held] = []  # to be reused or released at the end of the turn
        self.unreported: dict[str, Held] = {}  # the negotiator does not know what runs on them
        self.submit_side = 0

    def add(self, claim: Claim, group: Group | None) -> Held:
        held = self.by_id[claim.id] = Held(claim, group)
        self.by_machine.setdefault(claim.machine, {})[claim.id] = held
        self.submit_side += not held.negotiated
        if group is not None:
            group.claims += 1
        return held

    def on(self, machine: str) -> list[Held]:
        return list(self.by_machine.get(machine, {}).values())

    def owned(self, claim: str, machine: str) -> Held | None:
        """A node may speak only of its own claims."""
        held = self.by_id.get(claim)
        return held if held is not None and held.claim.machine == machine else None

    def occupy(self, held: Held, run: RunId) -> None:
        held.run = run
        self.by_run[run] = self.unreported[held.claim.id] = held

    def vacate(self, run: RunId, machine: str, still_open: bool, refusal: str | None) -> None:
        held = self.by_run.get(run)
        if held is None or held.claim.machine != machine:
            return
        del self.by_run[run]
        held.run = None
        if still_open and refusal is None:
            self.freed.append(held)
        else:
            self.release(held, refusal)

    def retire(self, held: Held) -> None:
        """No further job starts on it."""
        if (group := held.group) is not None:
            held.group = None
            group.claims -= 1
            self._groups.changed[group] = None

    def release(self, held: Held, refusal: str | None = None) -> None:
        """The startd hears before the negotiator, so it has the room when the next claim comes."""
        claim = held.claim
        if self.by_id.pop(claim.id, None) is None:
            return
        del self.by_machine[claim.machine][claim.id]
        if not self.by_machine[claim.machine]:
            del self.by_machine[claim.machine]
        self.unreported.pop(claim.id, None)
        if held.run is not None:
            del self.by_run[held.run]
        if held.expiry is not None:
            held.expiry.cancel()
        self.retire(held)
        self._ctx.send(held.peer, ReleaseClaim(claim.id))
        if held.negotiated:
            self._ctx.send(NEGOTIATOR, ClaimEnded(claim.id, refusal))
        else:
            self.submit_side -= 1
