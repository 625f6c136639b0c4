"""PyTorch's DistributedDataParallel over gloo, with no launcher but the pool."""

from tests.cluster.hosts import new_lab, provision_pool
from tests.harness import until
from tests.real_codes.codes import installed

DDP = """
    import os, socket
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    total = torch.tensor([rank + 1]).share_memory_()
    dist.all_reduce(total)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([[float(rank)]])).backward()
    print(rank, total.item(), model.module.weight.grad.item(), socket.gethostname(), flush=True)
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # gloo's threads sometimes abort a Python that is shutting down
"""
EXPECTED = [[str(rank), "10", "1.5"] for rank in range(4)]


def rows(output):
    return sorted(line.split() for line in output.splitlines())


def test_on_one_host(pool):
    pool.write("ddp.py", DDP)
    done = pool.cli("run", "-n", 4, "--", installed("pytorch", "python"), "ddp.py", timeout=600)
    assert [row[:3] for row in rows(done.stdout)] == EXPECTED


def test_across_hosts():
    python = installed("pytorch", "python")
    with new_lab() as lab:
        head, *_ = provision_pool(lab, ["worker1", "worker2"])
        head.patience = 600
        until(lambda: len(head.machines()) == 2)
        head.write("ddp.py", DDP)
        flags = ["-n", 4, "--memory", "800M"]
        found = rows(head.cli("run", *flags, "--", "env", python, "ddp.py").stdout)
    assert [row[:3] for row in found] == EXPECTED
    assert {row[3] for row in found} == {"worker1", "worker2"}
