"""The job attributes in HTCondor's manual that minipool never sets, and the warning for them."""

import re
from collections.abc import Container, Iterator

from minipool.protocol.attributes import ATTRIBUTES

# A * stands for any letters. A name that has a row in the table of attributes is not absent.
ABSENT = """
    Absent Activation*Duration AuthToken* BatchExtraSubmitArgs BatchProject BatchQueue BatchRuntime
    *BlockReads *BlockWrites *BlockReadKbytes *BlockWriteKbytes CheckpointDestination
    CloudLabelNames CommittedS*Time CondorPlatform CondorVersion CronDayOf* CronHour CronMinute
    CronMonth CumulativeSlotTime CumulativeTransferTime DAG_* DAGLifetimeJob DAGMan_* DAGManNodes*
    DeferralPrepTime DeferralWindow DelegateJobGSI* EC2* EmailAttributes EncryptExecuteDirectory Env
    EraseOutput* ExecuteDirWasEncrypted FirstJobMatchDate Gce* GridJob* GridResource* HookKeyword
    IOWait IwdFlushNFSCache JobAdInformationAttrs JobCoolDown* JobCurrent*Transfer*
    JobCurrentReconnectAttempt JobDisconnectedDate JobLastStartDate JobMaterializePaused
    JobNotification JobStarter* JobSubmit* KeepClaimIdle KillSigTimeout LastJobLeaseRenewal
    LastRejMatch* LastRemotePool LastShadowException MaxTransfer*MB NextJobStartDelay Nonessential
    NTDomain Num*TransferStarts NumJobCoolDowns NumJobReconnects NumPids NumRestarts
    NumShadowExceptions NumVacates*PreExecution OSHomeDir OsUser OtherJobRemoveRequirements
    OutputDirectory PostArg* PostCmd* PostEnv* PostJobPrio* PreArg* PreCmd* PreEnv* PreJobPrio*
    PreserveRelativeExecutable ProportionalSetSizeKb ProvisionerState RemoteIwd RemotePool
    RequestedChroot ScitokensFile ScratchDirFileCount ServerTime ShadowBday SpoolOnEvict StackSize
    StageOut* Std*Mtime SubmitterAutoregroup SubmitterG* SubmitterNegotiatingGroup SubmitVersion
    SuccessP*Exit* TotalJobReconnectAttempts Transfer*Finished Transfer*Queued Transfer*Started
    Transfer*Stats TransferContainer TransferInputFileCounts Transferring* VM_MACAddr
    WantGracefulRemoval Windows*Version WindowsBuildNumber X509UserProxy* *_RAW AutoCluster*
    OrigMaxHosts PublicClaimId RemoteSlotID StartdIpAddr
"""
_PATTERN = "|".join(ABSENT.replace("*", r"\w{0,40}").split())
_STRING_OR_NAME = r'"(?>(?:[^"\\]++|\\.)*)"|(?:(\w++)\s*+\.\s*+)?(\w++)'
_OF_MACHINE = r"(?i)MachineAttr(\w+?)(\d{1,6})"
_OF_SLOTS_TOO = ("condorplatform", "condorversion", "windowsmajorversion", "windowsminorversion")


def absent_warnings(
    expression: str, defined: Container[str] = (), machine_attrs: Container[str] | None = None
) -> list[str]:
    """A warning for each that a job's expression reads.

    `defined` are the job's attributes, and `machine_attrs` its job_machine_attrs, in lower case.
    """
    warnings = []
    for name in dict.fromkeys(_names_read(expression)):
        if name.lower() in ATTRIBUTES or name.lower() in defined:
            continue
        if re.fullmatch(_PATTERN, name, re.IGNORECASE):
            effect = "it is undefined unless the job defines it"
            warnings.append(f"minipool does not set HTCondor's {name}, so {effect}")
        elif machine_attrs is not None and (of := re.fullmatch(_OF_MACHINE, name)):
            stems = (of[1] + of[2][:n] for n in range(len(of[2])))  # a name may end in digits too
            if not any(stem.lower() in machine_attrs for stem in stems):
                warnings.append(f"{name} is undefined, as job_machine_attrs does not list {of[1]}")
    return warnings


def _names_read(expression: str) -> Iterator[str]:
    """The names that an expression may look up in the job's own ad."""
    for scope, name in re.findall(_STRING_OR_NAME, expression):
        if scope.lower() not in ("", "my", "target"):
            yield scope  # a nested ad
        elif name and scope.lower() != "target" and (scope or name.lower() not in _OF_SLOTS_TOO):
            yield name
