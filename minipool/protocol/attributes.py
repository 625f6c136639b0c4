"""The one table of job attributes, and the sets of names that follow from it. No I/O.

To add an attribute, add its row. docs/job-attributes.md is made from the table.
Every `minipool run` imports this module, so it builds nothing slow.
"""

from minipool.protocol.codes import Universe

MAX_NODES = 100_000
"""The most that a gang's MinHosts add up to, and the most MpiRanksPerSlot."""

SETTERS = {
    "user": "You, by its submit command or by `+Name`.",
    "client": "A tool such as `run` or the DAG engine. You have no need to.",
    "submit": "`submit`, from your other commands. `+Name` is ignored, with a warning.",
    "both": "minipool, once it has a value. `+Name` stands until then, with a warning.",
    "pool": "The schedd alone. `+Name` is ignored, with a warning, and `edit` is refused.",
}
PROPERTIES = {
    "fixed": "`edit` is refused.",
    "public": "Other users can see it.",
    "match": "Jobs share a claim only if they agree on it, whatever the machines' policy reads.",
    "transfer": "The node's side of a file transfer reads it.",
    "literal": "It must be a string, since it is never evaluated.",
    "required": "Every job has it.",
    "bounded": "The schedd evaluates it for every job, so a slow expression is refused.",
    "varies": "It may differ within a cluster at no cost: no decision of the schedd's reads it.",
    "cited": "`why` names the line of the submit file that set it.",
    "sandbox": "Setting it asks for a sandbox, even on a shared file system.",
    "checkpoint": "Setting it says that the job's files are its checkpoint.",
    "counter": "It starts at zero, or false.",
    "derived": "It is worked out from the others when it is read, so history need not store it.",
    "dag": "A DAG sets it in the jobs of its nodes, and warns if they have a value of their own.",
    "hold": "It is cleared when the hold ends.",
    "exit": "It is cleared when a later attempt exits.",
}

# Name | type | who sets it | submit command | properties | meaning
# The type says how `submit` reads the command: see `converter` in languages/submit/vocabulary.py.
_TABLE = """\
Identity and status
MyType               | text    | pool   |          | public                      | Always "Job".
ClusterId            | integer | pool   |          | public                      | The number of the submit that queued the job.
ProcId               | integer | pool   |          | public                      | The job's number in its cluster, from 0.
GlobalJobId          | text    | pool   |          | public                      | The schedd's name, the job's id and its QDate.
TotalSubmitProcs     | integer | pool   |          | public                      | How many jobs the cluster was queued with.
Owner                | text    | pool   |          | public                      | Who submitted the job.
User                 | text    | pool   |          | public match                | The owner, with @ and the pool's UID_DOMAIN.
QDate                | time    | pool   |          | public                      | When the job was queued.
JobUniverse          | integer | submit | universe | fixed public match transfer | The universe, by HTCondor's number.
JobStatus            | integer | submit | hold     | fixed public                | 1 idle, 2 running, 3 removed, 4 completed, 5 held, 7 suspended.
LastJobStatus        | integer | pool   |          |                             | The status before this one.
EnteredCurrentStatus | time    | pool   |          | public                      | When the status last changed.

Labels
JobBatchName   | text | user   | batch_name   | bounded | A name under which listings group jobs.
JobBatchId     | text | user   | batch_id     | dag     | An id that the jobs of one batch share.
JobDescription | text | user   | description  |         | What condor_q shows in place of the command.
ProjectName    | text | user   | project_name |         | A label for your own accounting.
SubmitEventNotes     | text | user | submit_event_notes      | varies | A line for the job's submit event in its user log.
SubmitEventUserNotes | text | user | submit_event_user_notes | varies | A second such line.
SubmitOrigins  | list | submit |              |         | The file and line of each expression that `why` may cite.

The program
Cmd                  | text    | user | executable  | literal required match transfer  | The program to run.
Iwd                  | text    | user | initialdir  | literal required varies transfer | The folder that relative paths start from.
Args                 | text    | user | arguments   | literal varies                   | The arguments, split at spaces.
Arguments            | words   | user | arguments   | literal varies                   | The arguments, with quoting. It wins over Args.
Environment          | words   | user | environment | literal varies                   | The job's variables, as NAME=VALUE.
InheritedEnvironment | words   | user | getenv      | literal                          | Copied variables, in a container or if Environment varies.
In                   | text    | user | input       | literal varies transfer          | The file for standard input.
Out                  | text    | user | output      | literal varies transfer          | The file for standard output.
Err                  | text    | user | error       | literal varies transfer          | The file for standard error.
UserLog              | text    | user | log         | literal varies                   | The file that the job's events are written to.
UserLogUseXML        | boolean | user | log_xml     |                                  | Whether they are written as XML.
OutputMode           | truncate/append | user | output_mode | transfer                         | What a new attempt does with Out and Err.
JobUmask             | integer | user |             |                                  | The umask of the job and its files; by default the submitter's.

Resources and matching
RequestCpus            | count      | user | request_cpus            | public bounded cited | Cores, for each node.
CpuBind                | none/cores | user | cpu_bind                |                      | Whether the job runs on cores of its own.
RequestMemory          | megabytes  | user | request_memory          | public cited         | Memory, for each node.
RequestMemoryDefaulted | boolean    | both |                         |                      | True while RequestMemory is only the default.
RetryRequestMemory     | list       | user | retry_request_memory    |                      | The megabytes to ask for after running out of memory.
RequestDisk            | kilobytes  | user | request_disk            | cited                | Scratch space, for each node.
RequestGPUs            | count      | user | request_gpus            | public cited         | GPUs, for each node.
RequireGPUs            | condition  | user | require_gpus            | match cited          | What each of those GPUs must satisfy.
GPUsMinCapability      | number     | user | gpus_minimum_capability |                      | The lowest compute capability in RequireGPUs.
GPUsMaxCapability      | number     | user | gpus_maximum_capability |                      | The highest compute capability in RequireGPUs.
GPUsMinMemory          | megabytes  | user | gpus_minimum_memory     |                      | The least GPU memory in RequireGPUs.
GPUsMinRuntime         | number     | user | gpus_minimum_runtime    |                      | The oldest CUDA in RequireGPUs; 11.2 is 11020.
Requirements           | condition  | user | requirements            | match cited          | What a slot must satisfy to run the job.
Rank                   | expression | user | rank                    | match cited          | Which slots the job prefers; higher is better.
ConcurrencyLimits      | text       | user | concurrency_limits      | match cited          | The pool-wide limits that the job counts against.
FileSystemDomain       | text       | user |                         | bounded              | The file system of the job's paths; by default the head's.
JobMachineAttrs        | text       | user | job_machine_attrs       |                      | Attributes of its slots to keep, as `MachineAttr<Name><N>`; N is 0 for the latest attempt.
JobMachineAttrsHistoryLength | 0..100 | user | job_machine_attrs_history_length |         | For how many attempts they are kept; by default 1.

Priority and timing
JobPrio               | integer  | user | priority              | public match bounded | The order of one user's jobs; higher starts first.
NiceUser              | boolean  | user | nice_user             | match                | Whether the job yields to all others, and runs niced.
AcctGroup             | text     | user | accounting_group      |                      | The group in AccountingGroup.
AcctGroupUser         | text     | user | accounting_group_user |                      | The user in AccountingGroup.
AccountingGroup       | text     | user |                       | match bounded        | The group and user to charge, if the pool names that group.
AccountingGroupTrusted | boolean | pool |                       | match                | An administrator set AccountingGroup, so it is charged as it is.
EstimatedRuntime      | duration | user | estimated_runtime     | match bounded        | The expected run time, for backfill.
DeferralTime          | number   | user | deferral_time         | bounded cited        | The earliest start, in seconds since 1970.
AfterJobs             | jobs     | user | after                 | literal              | The jobs or clusters that must succeed before it starts.
AfterAnyJobs          | jobs     | user | after_any             | literal              | Those that must end, in any way.
JobMaterializeMaxIdle | 1..      | user | max_idle              | bounded              | The most idle jobs that the cluster shows at once.
JobMaterializeLimit   | 1..      | user | max_materialize       | bounded              | The most jobs that the cluster shows at once.

Gangs
MinHosts                     | integer     | submit | machine_count      | public cited | How many nodes of this kind the gang has.
MaxHosts                     | integer     | submit | machine_count      |              | The same as MinHosts.
MpiRanksPerSlot              | integer     | user   | mpi_ranks_per_slot |              | How many ranks run in each slot.
MpiPlacement                 | pack/spread | user   | mpi_placement      |              | Whether to use few machines or many.
MpiFlavor                    | auto/mpich/openmpi | user   | mpi_flavor         |              | The MPI that the program was built with.
ParallelShutdownPolicy       | text        | user   |                    |              | "WAIT_FOR_ALL" lets the other nodes outlive node 0.
WantParallelSchedulingGroups | boolean     | user   |                    |              | Whether all nodes must share a ParallelSchedulingGroup.
Scheduler                    | text        | both   |                    | fixed match  | The dedicated scheduler that runs the gang.
Node                         | integer     | both   |                    |              | A node's number, in that node's copy of the ad.

File transfer
ShouldTransferFiles   | YES/NO/IF_NEEDED | user | should_transfer_files   | literal transfer bounded | Whether the job runs in a sandbox.
WhenToTransferOutput  | ON_EXIT/ON_EXIT_OR_EVICT/ON_SUCCESS | user | when_to_transfer_output | literal bounded          | When the sandbox's outputs are sent back.
TransferInput         | files   | user | transfer_input_files    | literal transfer sandbox | What is copied into the sandbox.
TransferOutput        | files   | user | transfer_output_files   | literal transfer sandbox | What is sent back; by default, new and changed files.
TransferOutputRemaps  | text    | user | transfer_output_remaps  | literal transfer sandbox | Other destinations for outputs.
OutputDestination     | text    | user | output_destination      | literal transfer sandbox | The URL of a folder that outputs go to, instead of home.
TransferPlugins       | text    | user | transfer_plugins        | literal transfer         | The job's own plug-ins, and the URL schemes of each.
WantTransferPluginMethods | text | submit |                      |                          | The URL schemes that the job's node must have.
OutputUrlsPerNode     | boolean | submit |                         | transfer                 | Whether each URL that a gang uploads to has $(Node) in it.
WantSandbox           | boolean | submit |                         | sandbox                  | True for a job with URLs, or a sweep whose checkpoints would share a folder.
PreserveRelativePaths | boolean | user | preserve_relative_paths | transfer                 | Whether listed files keep their folders.
TransferExecutable    | boolean | user | transfer_executable     | transfer                 | Whether Cmd is copied.
TransferIn            | boolean | user | transfer_input          | transfer                 | Whether In is copied.
TransferOut           | boolean | user | transfer_output         | transfer                 | Whether Out is sent back.
TransferErr           | boolean | user | transfer_error          | transfer                 | Whether Err is sent back.
StreamOut             | boolean | user | stream_output           | transfer                 | Whether Out is sent while the job runs.
StreamErr             | boolean | user | stream_error            | transfer                 | Whether Err is sent while the job runs.

Containers
ContainerImage           | text      | user | container_image            | literal transfer | The image: a name in a registry, a path, or a file in the sandbox.
ContainerImageFullPath   | text      | user | container_image            | literal transfer | The image's entry in TransferInput, if it is copied.
ContainerImageSource     | text      | user | container_image            |                  | "local", "cedar" if it is copied, or its URL's scheme.
WantContainer            | boolean   | user | container_image            | match            | True if it runs in ContainerImage.
WantSIF                  | boolean   | user | container_image            |                  | True if that is an image file.
WantSandboxImage         | boolean   | user | container_image            |                  | True if that is a folder.
WantDockerImage          | boolean   | user | container_image            |                  | True if that is a docker:// name.
ContainerTargetDir       | text      | user | container_target_dir       | literal          | Where the job's folder is in the container.
DockerImage              | text      | user | docker_image               | literal          | The image's name in a Docker registry.
WantDocker               | boolean   | user | docker_image               | match            | True if it runs in DockerImage.
DockerOverrideEntrypoint | boolean   | user | docker_override_entrypoint |                  | Whether Cmd replaces the image's entry point.
DockerNetworkType        | host/none | user | docker_network_type        |                  | Whether the container has the node's network.
DockerPullPolicy         | missing/always | user | docker_pull_policy    |                  | With always, each cluster pulls its image anew.

Checkpoints
TransferCheckpoint            | text     | user | transfer_checkpoint_files | literal transfer checkpoint | The files that make up a checkpoint.
SuccessCheckpointExitCode     | 0..255   | user | checkpoint_exit_code      | checkpoint                  | The exit code by which the job says that it has saved.
SuccessCheckpointExitBySignal | boolean  | user |                           |                             | Whether the job says so by a signal instead.
SuccessCheckpointExitSignal   | integer  | user |                           |                             | That signal's number.
WantFTOnCheckpoint            | boolean  | user |                           |                             | True with checkpoint_exit_code, as in HTCondor.
WantCheckpointSignal          | boolean  | user |                           |                             | Whether a signal asks the job to save.
CheckpointSig                 | signal   | user |                           |                             | That signal.
CheckpointInterval            | duration | user | checkpoint_interval       |                             | The time between periodic checkpoints.
CheckpointPlatformMode        | compatible/exact/arch/any | user | checkpoint_platform       | match                       | How alike a machine must be to resume the job.
NumCkpts                      | integer  | pool |                           | counter match               | How many checkpoints the job has stored.
LastCheckpointTime            | time     | pool |                           |                             | When the newest was stored.
LastCheckpointPlatform        | text     | pool |                           | match                       | The platform that wrote it.
CheckpointInPlace             | boolean  | pool |                           |                             | True while it is of no use without the job's real folder.

Policy
OnExitRemove           | condition  | user | on_exit_remove           | cited               | Whether an exit ends the job. If not, it runs again.
OnExitHold             | condition  | user | on_exit_hold             | cited               | Whether an exit holds the job.
OnExitHoldReason       | expression | user | on_exit_hold_reason      |                     | The HoldReason for that.
OnExitHoldSubCode      | expression | user | on_exit_hold_subcode     |                     | The HoldReasonSubCode for that.
PeriodicHold           | condition  | user | periodic_hold            | cited               | Holds the job when it becomes true.
PeriodicHoldReason     | expression | user | periodic_hold_reason     |                     | The HoldReason for that.
PeriodicHoldSubCode    | expression | user | periodic_hold_subcode    |                     | The HoldReasonSubCode for that.
PeriodicRelease        | condition  | user | periodic_release         | cited               | Releases the job when it becomes true.
PeriodicRemove         | condition  | user | periodic_remove          | cited               | Removes the job when it becomes true.
PeriodicRemoveReason   | expression | user | periodic_remove_reason   |                     | The RemoveReason for that.
PeriodicVacate         | condition  | user | periodic_vacate          | cited               | Vacates the job when it becomes true.
PeriodicVacateReason   | expression | user | periodic_vacate_reason   |                     | The VacateReason for that.
PeriodicVacateSubCode  | expression | user | periodic_vacate_subcode  |                     | A number to go with that reason.
LeaveJobInQueue        | condition  | user | leave_in_queue           | cited               | Keeps an ended job in the queue while it is true.
JobMaxRetries          | 0..        | user | max_retries              |                     | How many times a failed job runs again.
JobSuccessExitCode     | integer    | user | success_exit_code        | bounded             | The exit code that means success; 0 by default.
AllowedExecuteDuration | seconds    | user | allowed_execute_duration | match bounded cited | Holds a job whose program runs for longer.
AllowedJobDuration     | seconds    | user | allowed_job_duration     | match bounded cited | The same, with file transfer counted in.
JobLeaseDuration       | seconds    | user | job_lease_duration       | bounded             | How long the job runs on without word from the schedd.
MaxJobRetirementTime   | seconds    | user | max_job_retirement_time  |                     | Shortens the run time that a machine promises.
JobMaxVacateTime       | seconds    | user | job_max_vacate_time      |                     | The time between the signal to stop and SIGKILL.
KillSig                | signal     | user | kill_sig                 |                     | The signal that asks the job to stop.
HoldKillSig            | signal     | user | hold_kill_sig            |                     | That signal, when the job is held.
RemoveKillSig          | signal     | user | remove_kill_sig          |                     | That signal, when the job is removed.

Waiting, holds and evictions
WaitReason            | text    | both |  | fixed | Why an idle job has not started.
ExpectedStartDate     | time    | both |  | fixed | When its reservation begins.
HoldReason            | text    | both |  | hold  | Why the job is held.
HoldReasonCode        | integer | both |  | hold  | HTCondor's number for that reason.
HoldReasonSubCode     | integer | both |  | hold  | A detail of it, such as an errno.
LastHoldReason        | text    | both |  |       | HoldReason before the last release.
LastHoldReasonCode    | integer | both |  |       | HoldReasonCode before the last release.
LastHoldReasonSubCode | integer | both |  |       | HoldReasonSubCode before the last release.
ReleaseReason         | text    | both |  |       | Why the job was last released.
RemoveReason          | text    | pool |  |       | Why the job was removed.
VacateReason          | text    | both |  |       | Why the job was last evicted.
VacateReasonCode      | integer | pool |  |       | HTCondor's number for that reason.
VacateReasonSubCode   | integer | pool |  |       | The subcode that a policy gave with it, or 0.
LastVacateTime        | time    | both |  |       | When that was.
NumHolds              | integer | pool |  |       | How often the job has been held.
NumSystemHolds        | integer | pool |  | counter | How many of those holds no user asked for.
NumHoldsByReason      | ad      | pool |  |       | The holds by cause, as `[ UserRequest = 2; JobPolicy = 1 ]`.
NumVacates            | integer | pool |  |       | How often the job has been evicted.
NumVacatesByReason    | ad      | pool |  |       | The evictions by cause, as `[ StartdDraining = 1 ]`.

Attempts
JobStartDate                 | time    | both |  | fixed transfer | When the first attempt began.
JobCurrentStartDate          | time    | both |  | public         | When the latest attempt began.
JobCurrentStartExecutingDate | time    | both |  |                | When its program started.
NumShadowStarts              | integer | pool |  | counter        | How many attempts have begun.
JobRunCount                  | integer | pool |  | counter        | The same as NumShadowStarts.
NumJobMatches                | integer | pool |  | counter derived | The same again.
LastMatchTime                | time    | pool |  | derived        | The same as JobCurrentStartDate.
InitialWaitDuration          | integer | pool |  | derived        | Seconds from QDate to JobStartDate.
ActivationSetupDuration      | integer | pool |  | derived        | Seconds from the latest attempt's beginning to its program's.
ActivationDuration           | integer | pool |  | derived        | LastRemoteWallClockTime, in whole seconds.
NumJobStarts                 | integer | pool |  | counter        | How many attempts got as far as the program.
NumJobCompletions            | integer | pool |  | counter        | How often the program has ended by itself.
RemoteHost                   | text    | pool |  | public         | The slot that runs the job, or a gang's node 0.
RemoteHosts                  | text    | pool |  | public         | The slots of a running gang.
AllRemoteHosts               | text    | pool |  |                | The slots of a gang's latest attempt.
LastRemoteHost               | text    | both |  |                | RemoteHost of the last attempt that ended.
CurrentHosts                 | integer | pool |  | counter        | How many nodes of a gang are running.
TotalSuspensions             | integer | pool |  | counter        | How often the job has been suspended.
LastSuspensionTime           | time    | both |  |                | When the present suspension began.
CumulativeSuspensionTime     | integer | pool |  | counter        | Seconds spent suspended.

The result
CompletionDate    | time    | pool |  | public  | When the job completed.
ExitCode          | integer | pool |  | exit    | The program's exit code.
ExitBySignal      | boolean | pool |  | counter | Whether a signal ended the program.
ExitSignal        | integer | pool |  | exit    | That signal's number.
ExitStatus        | integer | pool |  | counter derived | ExitCode or ExitSignal, whichever is set.
ExitReason        | text    | both |  | exit    | How the job failed, in words.
FailedNode        | integer | pool |  | exit    | The node whose failure ended a gang.
FailedRank        | integer | both |  | exit    | The rank whose failure ended a gang.
FailedRankStderr  | text    | both |  | exit    | The end of that rank's standard error.
TransferFailure   | text    | both |  | exit    | Why a failed job's outputs were not all sent back.
TransferConflicts | text    | both |  |         | Outputs that had to be kept under another name.
TransferNote      | text    | both |  |         | Anything else to know about the job's files.

Usage
RemoteWallClockTime     | number    | pool |  | counter public | Seconds of all attempts.
LastRemoteWallClockTime | number    | pool |  | derived        | Seconds of the last attempt that ended.
CommittedTime           | integer   | pool |  | counter derived | Seconds of the attempt that completed the job.
CpusUsage               | number    | pool |  | derived        | How many cores all attempts kept busy, on average; for a gang, on all its nodes.
RemoteUserCpu           | number    | pool |  | counter        | User CPU seconds of the latest attempt.
RemoteSysCpu            | number    | pool |  | counter        | System CPU seconds of the latest attempt.
CumulativeRemoteUserCpu | number    | pool |  |                | User CPU seconds of all attempts.
CumulativeRemoteSysCpu  | number    | pool |  |                | System CPU seconds of all attempts.
MemoryUsage             | megabytes | both |  |                | The most memory that the job has used.
ResidentSetSize         | kilobytes | both |  |                | The same, in kilobytes.
ExecutableSize          | kilobytes | both |  | varies         | The size of Cmd at the submit.
ImageSize               | kilobytes | both |  | varies         | ResidentSetSize, or until that is measured, ExecutableSize.
TransferInputSizeMB     | megabytes | both |  | varies         | The size at the submit of the files that a sandbox would get, without URLs or `run`'s copy of its folder.
DiskUsage               | kilobytes | both |  | varies         | The scratch space that the job has used, or until that is measured, the size of those files.
CpusProvisioned         | integer   | pool |  |                | The cores of the latest attempt's slot, or of a gang's node 0.
MemoryProvisioned       | megabytes | pool |  |                | That slot's memory.
DiskProvisioned         | kilobytes | pool |  |                | Its scratch space.
GPUsProvisioned         | integer   | pool |  |                | Its GPUs, if it has any. A custom resource is `<Name>Provisioned`.
AssignedGPUs            | text      | pool |  |                | The GPUs of the latest attempt, or of a gang's node 0.
GPUsUsage               | number    | pool |  |                | How many GPUs the job kept busy, on average.
GPUsAverageUsage        | number    | pool |  |                | The same.
GPUsMemoryUsage         | megabytes | pool |  |                | The most GPU memory that the job has used.
BytesSent               | integer   | pool |  |                | Bytes of files sent by the job.
BytesRecvd              | integer   | pool |  |                | Bytes of files received by the job.

DAGs
DAGNodeName        | text    | user   | dag_node_name | dag | The DAG node that the job belongs to.
DAGManJobId        | integer | user   | dagman_job_id | dag | The cluster of the DAG's own job.
DAGManNodeRetry    | integer | client |               | dag | How often the node has been retried.
DAGParentNodeNames | text    | client |               | dag | The node's parents.
DAGFile            | text    | client |               |     | The DAG's file. Only the DAG's own job has this and the rest.
DAG_Status         | integer | client |               |     | The state of the DAG, by DAGMan's number.
DAG_NodesTotal     | integer | client |               |     | How many nodes the DAG has.
DAG_NodesUnready   | integer | client |               |     | Nodes that wait for a parent.
DAG_NodesReady     | integer | client |               |     | Nodes that could start.
DAG_NodesPrerun    | integer | client |               |     | Nodes in their PRE script.
DAG_NodesQueued    | integer | client |               |     | Nodes whose jobs are in the queue.
DAG_NodesPostrun   | integer | client |               |     | Nodes in their POST script.
DAG_NodesDone      | integer | client |               |     | Nodes that have succeeded.
DAG_NodesFailed    | integer | client |               |     | Nodes that have failed.
DAG_Failures       | text    | client |               |     | Why the first few of those failed.
DAG_Summary        | text    | client |               |     | How the DAG ended, in a sentence.

`run`, the executor, and jobs that cross hosts
IsCommand                  | boolean | client |  |          | Whether the job was given as a command line, with no submit file.
OutputFolder               | text    | client |  |          | The folder that minipool chose for such a job's Out and Err.
ClientToken                | text    | client |  |          | The secret by which the job finds its waiting `run`.
ClientSocket               | text    | client |  |          | Where that `run` listens, if it is on the head.
ClientStreams              | text    | client |  |          | The standard streams that it carries.
InteractiveJob             | boolean | client |  |          | Whether it is the shell of `condor_submit -interactive`.
SandboxCommand             | words   | client |  | transfer varies | The command line to use in a copy of Iwd.
TransferExclude            | list    | client |  | transfer | Patterns of names that the copy leaves out.
TransferNestedOutput       | boolean | client |  | transfer | Whether changed files in subfolders are sent back too.
GuestCmds                  | files   | both   |  | transfer | The programs of other nodes that share this node's sandbox.
PoolCommand                | text    | both   |  |          | The command of minipool's own installation that Cmd is.
PoolCommandFolder          | text    | both   |  |          | The folder of those commands on the submitter's host.
SUBMIT_Area                | text    | both   |  | transfer | The head's folder for the files of a remote submit.
SUBMIT_Destinations        | text    | both   |  | transfer | Where its outputs go when they are fetched.
SUBMIT_Out                 | text    | both   |  | transfer | Out as it was submitted.
SUBMIT_Err                 | text    | both   |  | transfer | Err as it was submitted.
SUBMIT_ShouldTransferFiles | text    | both   |  | transfer | ShouldTransferFiles as it was submitted.
"""  # noqa: E501


class Attribute:
    """One row of the table."""

    __slots__ = ("command", "meaning", "name", "properties", "setter", "subject", "type")

    def __init__(self, subject: str, row: str) -> None:
        self.subject = subject
        cells = map(str.strip, row.split("|"))
        self.name, self.type, self.setter, self.command, properties, self.meaning = cells
        self.properties = properties.split()


_SECTIONS = (section.splitlines() for section in _TABLE.split("\n\n"))
_ROWS = [Attribute(subject, row) for subject, *rows in _SECTIONS for row in rows]
ATTRIBUTES = {attribute.name.lower(): attribute for attribute in _ROWS}
"""By lower-case name, since ClassAds ignore letter case."""

_HAVING: dict[str, list[Attribute]] = {word: [] for word in (*SETTERS, *PROPERTIES)}
for _row in _ROWS:
    for _word in (_row.setter, *_row.properties):
        _HAVING[_word].append(_row)


def having(*words: str) -> list[Attribute]:
    """The rows that have any of these setters or properties."""
    return [row for word in words for row in _HAVING[word]]


def names(*words: str) -> tuple[str, ...]:
    return tuple(row.name for row in having(*words))


def keys(*words: str) -> frozenset[str]:
    """The same names in lower case."""
    return frozenset(row.name.lower() for row in having(*words))


def spelling(name: str) -> str:
    """The table's spelling of `name`. Any other name is the user's own, and stays as it is."""
    return known.name if (known := ATTRIBUTES.get(name.lower())) else name


def warning_for(name: str) -> str | None:
    """What to tell a user who gives `name` a value that will not last, or else None."""
    setter = known.setter if (known := ATTRIBUTES.get(name.lower())) else None
    if setter in ("pool", "submit"):
        return f"ignored, because minipool sets {name} itself"
    return f"kept only until minipool sets {name} itself" if setter == "both" else None


def checkpoints_files(universe: int, when_to_transfer: object, *asked: object) -> bool:
    """Whether a job's checkpoints go with its files. `asked` are its `checkpoint` attributes."""
    return (
        any(value not in (None, "") for value in asked)
        or str(when_to_transfer).upper() == "ON_EXIT_OR_EVICT"
        or universe == Universe.STANDARD
    )
