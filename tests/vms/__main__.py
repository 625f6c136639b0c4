"""`python -m tests.vms COMMAND`: boots the Vagrantfile, runs a command, and removes everything.

MINIPOOL_TEST_VMS tells the command where the guests are. In `bash`, checks can be run many times.
"""

import os
import subprocess
import sys
import tempfile

from tests.vms.guests import Hypervisor

if os.geteuid() != 0:
    sys.exit("The guests need root.")
with (
    tempfile.TemporaryDirectory(prefix="minipool-vms-") as folder,
    Hypervisor(folder) as hypervisor,
):
    (hypervisor.folder / "up.log").write_text(hypervisor.run("vagrant", "up"))
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"MINIPOOL_TEST_VMS": folder}))
