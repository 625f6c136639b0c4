"""Which account a job is charged to, and who gets the head's own places."""

from collections import Counter

import pytest

from minipool.protocol import execution
from minipool.protocol.identity import Principal
from tests.schedd.rig import Rig

ANN, BOB = Principal("user", "ann"), Principal("user", "bob")
GROUPS = "GROUP_NAMES = phys, phys.hep\nGROUP_PRIO_FACTOR_Chem = 10"


def accounts(rig):
    return {request.submitter.partition("@")[0] for request in rig.wanted()}


@pytest.mark.parametrize(
    ("line", "account"),
    [
        ("accounting_group = g$(Process)", "ann"),
        ("accounting_group_user = u$(Process)", "ann"),
        ('+AccountingGroup = "g$(Process).ann"', "ann"),
        ('+AccountingGroup = "g$(Process)"\n+AccountingGroupTrusted = true', "ann"),
        ('+AccountingGroup = "nice-user.g$(Process)"', "nice-user.ann"),
        ("accounting_group = PHYS.g$(Process)", "phys.ann"),
        ("accounting_group = phys.hep\naccounting_group_user = u$(Process)", "phys.hep.ann"),
        ("accounting_group = physics", "ann"),
        ("accounting_group = chem", "Chem.ann"),
    ],
)
def test_a_user_has_an_account_only_in_a_group_that_the_pool_names(line, account):
    rig = Rig(config=GROUPS)
    rig.submit(f"{line}\nqueue 3", who=ANN)
    assert accounts(rig) == {account}


def test_only_an_administrator_names_other_accounts_also_by_edit():
    rig = Rig()
    job = [(rig.submit(who=ANN), 0)]
    rig.submit("accounting_group_user = visitor\nqueue")
    rig.ask("Edit", ids=job, attributes={"AccountingGroup": "project"})
    assert accounts(rig) == {"visitor", "project"}
    rig.ask("Edit", ANN, ids=job, attributes={"AccountingGroup": "fresh"})
    assert accounts(rig) == {"visitor", "ann"}


def test_the_heads_places_are_shared_and_some_are_kept_for_newcomers():
    rig, running = Rig(machines=["a"]), []

    def start_all():
        for request in rig.take(execution.RequestClaim):
            rig.hear("a", execution.ClaimGranted(request.claim.id, {"Name": "head"}))
        running.extend(activation.run for activation in rig.take(execution.Activate))
        return Counter(run.cluster for run in running)

    rig.check_saved = lambda: None  # slow with so many jobs
    ann = rig.submit("universe = local\naccounting_group = g$(Process)\nqueue 500", who=ANN)
    assert start_all() == {ann: 180}
    bob = rig.submit("universe = scheduler\nqueue 500", who=BOB)
    assert start_all() == {ann: 180, bob: 4}
    for _ in range(120):
        rig.end("a", running.pop(0))
        held = start_all()
    assert held == {ann: 90, bob: 90}
