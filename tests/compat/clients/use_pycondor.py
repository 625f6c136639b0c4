"""Submits a job of two queue statements, and a DAG with a sub-DAG."""

import sys

sys.modules["htcondor"] = None  # as for most users, the version comes from condor_version

from pycondor import Dagman, Job  # noqa: E402
from pycondor.utils import get_queue  # noqa: E402

job = Job("job", "square.sh", submit=".", log=".", arguments=["2", "3"])
job.build_submit(fancyname=False)

dag, inner = Dagman("dag", submit="."), Dagman("inner", submit=".")
first = Job("first", "square.sh", submit=".", dag=dag, arguments=["4", "5"], retry=1)
Job("second", "square.sh", submit=".", dag=inner, arguments="6")
dag.add_subdag(inner)
inner.add_parent(first)
dag.build_submit(fancyname=False, submit_options="-maxjobs 1")
assert b"Total for query" in get_queue(submitter="nobody")
