"""GROMACS writes its checkpoint at SIGTERM, and goes on from it when started again."""

import pytest

from tests.harness import until
from tests.real_codes.codes import installed

STEPS = 12_000
TOPOLOGY = """
    #include "oplsaa.ff/forcefield.itp"
    #include "oplsaa.ff/spce.itp"
    [ system ]
    water
    [ molecules ]
    SOL 216
"""
SETTINGS = f"""
    integrator = md
    dt = 0.002
    nsteps = {STEPS}
    nstlist = 10
    nstcalcenergy = 10
    nstenergy = 100
    nstlog = 100
    coulombtype = reaction-field
    rcoulomb = 0.7
    rvdw = 0.7
    gen-vel = yes
    gen-seed = 1
"""
GROMPP = "grompp -f water.mdp -p water.top -o water.tpr -maxwarn 2 -c"
MDRUN = "mdrun -s water.tpr -nt 1 -reprod -deffnm {0} -cpi {0}.cpt"


@pytest.mark.parametrize(
    ("redirection", "saving"),
    [
        ("> md.out 2>&1", ""),
        ("2>&1 | tee md.out", ""),
        ("", "when_to_transfer_output = ON_EXIT_OR_EVICT\ntransfer_input_files = water.tpr"),
    ],
    ids=["redirected", "piped", "sandbox"],
)
def test_vacated_twice_under_shell_it_ends_as_an_undisturbed_run(start_pool, redirection, saving):
    gmx, pool = installed("gromacs", "gmx"), start_pool()
    pool.write("water.top", TOPOLOGY)
    pool.write("water.mdp", SETTINGS)
    box = gmx.parents[1] / "share/gromacs/top/spc216.gro"
    pool.run(gmx, *GROMPP.split(), box)
    pool.run(gmx, *MDRUN.format("undisturbed").split())

    job = pool.submit(f"shell = {gmx} {MDRUN.format('md')} {redirection}\n{saving}\nqueue\n")
    for start in (1, 2):
        pool.until_started(job, start)
        until(lambda: _is_stepping(pool, start))  # noqa: B023
        pool.client.vacate(job)
    ad = pool.finish(job)

    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 3)
    assert pool.read("md.log").count("Restarting from checkpoint") == 2
    assert pool.read("md.gro") == pool.read("undisturbed.gro") != ""
    assert pool.cli("why", job.cluster).stdout.count("It stopped by itself") == 2


def _is_stepping(pool, start):
    for log in (pool.folder / "md.log", *pool.home.glob("nodes/*/execute/*/scratch/md.log")):
        parts = log.read_text().split("Started mdrun") if log.exists() else []
        if len(parts) > start and parts[start].count("Energies") > 3:
            return True
    return False
