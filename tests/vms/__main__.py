"""`python -m tests.vms FOLDER [COMMAND]`: a shell, or a command, beside the guests' hypervisor."""

import os
import subprocess
import sys

from tests.vms.guests import Hypervisor

_, folder, *command = sys.argv
os.makedirs(folder, exist_ok=True)
with Hypervisor(os.path.abspath(folder)) as hypervisor:
    sys.exit(subprocess.call(hypervisor.command(*command or ["bash"])))
