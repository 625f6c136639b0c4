"""The counts behind condor_q's totals line are those of the queue's listing."""

from collections import Counter

from minipool.protocol.codes import STATUS_NAMES
from tests.schedd.rig import Rig


def test_the_counts_agree_with_the_listing():
    rig = Rig()
    plain = rig.submit("leave_in_queue = true\nqueue 6")
    rig.end("a", rig.start("a")[0].run)
    rig.act("hold", plain, 4)
    rig.act("remove", plain, 5)
    rig.submit("hold = true\nqueue 2")
    rig.submit("max_idle = 3\nqueue 50")
    rig.submit("universe = parallel\nmachine_count = 1\nqueue 2")
    listed = Counter(STATUS_NAMES[ad["JobStatus"]] for ad in rig.ads())
    assert Counter(rig.ask("CountStatuses")) == listed
    assert listed["held"] == 3 and listed["completed"] == 1 and listed["running"]
    assert listed.total() < 50
