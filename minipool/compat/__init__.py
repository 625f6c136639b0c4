"""HTCondor's commands over the Python client. docs/condor-commands.md describes them.

Other programs call these often, so each imports only what its flags need.
"""

# Each command's module in this package, and its name there.
COMMANDS = {
    "condor_submit": "submit:submit",
    "condor_submit_dag": "submit_dag:submit_dag",
    "condor_q": "queue:q",
    "condor_history": "queue:history",
    "condor_status": "status:status",
    "condor_rm": "actions:rm",
    "condor_hold": "actions:hold",
    "condor_release": "actions:release",
    "condor_vacate_job": "actions:vacate_job",
    "condor_vacate": "actions:vacate",
    "condor_qedit": "actions:qedit",
    "condor_ssh_to_job": "interactive:ssh_to_job",
    "condor_wait": "wait:wait",
    "condor_userprio": "userprio:userprio",
    "condor_config_val": "settings:config_val",
    "condor_version": "settings:version",
}
