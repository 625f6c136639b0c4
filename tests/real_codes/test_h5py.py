"""Four ranks write one HDF5 file through MPI-IO, and checkpoint in that same file."""

import subprocess

import pytest

from tests.real_codes.codes import installed, vacate_twice

HEAT = """
    import os, signal, sys, time
    import h5py, numpy
    from mpi4py import MPI

    STEPS, LEG, WIDTH = 120, 10, 64
    world, stopping = MPI.COMM_WORLD, []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    mine = slice(world.rank * WIDTH, (world.rank + 1) * WIDTH)
    is_new = not os.path.exists("heat.h5")
    world.Barrier()
    with h5py.File("heat.h5", "w" if is_new else "r+", driver="mpio", comm=world) as file:
        if is_new:
            file.create_dataset("heat", (STEPS + 1, world.size * WIDTH), "f8")
            file["heat"][0, mine] = numpy.random.default_rng(world.rank).random(WIDTH)
        first = step = int(file.attrs.get("step", 0))
        row = file["heat"][step, mine]
        while step < min(STEPS, first + LEG) and not world.allreduce(len(stopping)):
            whole = numpy.concatenate(world.allgather(row))
            row = ((numpy.roll(whole, 1) + whole + numpy.roll(whole, -1)) / 3)[mine]
            step += 1
            file["heat"][step, mine] = row
            time.sleep(0.1)
        file.attrs["step"] = step
    MPI.Finalize()
    sys.exit(85 if step < STEPS else 0)
"""
COMPARE = """
import h5py
calm, vacated = (h5py.File(f"{name}/heat.h5")["heat"][:] for name in ("calm", "vacated"))
assert calm.all() and (calm == vacated).all()
"""


@pytest.mark.parametrize("transfer", ["IF_NEEDED", "YES"])
def test_vacated_twice_it_writes_the_same_file(start_pool, transfer):
    python = installed("h5py", "python")
    site = start_pool("--nodes", 2, "--cpus", 2)
    program = site.write("heat.py", HEAT)

    def submit(folder):
        (site.folder / folder).mkdir()
        return site.submit(
            universe="mpi",
            machine_count=4,
            executable=str(python),
            arguments=str(program),
            initialdir=folder,
            checkpoint_exit_code=85,
            should_transfer_files=transfer,
            error="err",
        ).cluster

    assert site.client.wait(submit("calm"), 300).ok, site.read("calm/err")
    job = submit("vacated")
    vacate_twice(site, job)
    assert site.client.wait(job, 300).ok and site.ad(job)["NumJobStarts"] == 3
    subprocess.run([python, "-c", COMPARE], cwd=site.folder, check=True)
