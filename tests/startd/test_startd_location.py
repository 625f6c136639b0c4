"""What a node tells the schedd about where it is."""

from minipool.daemons.startd.host import Location
from minipool.protocol.execution import Hello
from tests.startd.bench import Bench


def test_a_new_link_brings_the_address_that_the_node_has_by_then():
    node = Bench()
    assert node.one(Hello).address == "10.0.0.1"
    node.link(False)
    node.location = Location("10.0.0.9", "net", "memory")
    node.link(True)
    hello = node.one(Hello)
    assert (hello.address, hello.network, hello.shared_memory) == node.location
