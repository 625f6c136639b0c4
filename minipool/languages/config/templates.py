"""The texts that `use CATEGORY : Name` inserts."""

from minipool.languages.macros import MacroError
from minipool.languages.spelling import nearest

_DESKTOP_MACROS = """
ActivationTimer = ifThenElse(JobStart =!= UNDEFINED, (time() - JobStart), 0)
LastCkpt = (time() - LastPeriodicCheckpoint)
NonCondorLoadAvg = (LoadAvg - CondorLoadAvg)
CpuIdle = ($(NonCondorLoadAvg) <= $(BackgroundLoad))
CpuBusy = ($(NonCondorLoadAvg) >= $(HighLoad))
STARTD_LATCH_EXPRS = $(STARTD_LATCH_EXPRS) CpuBusy
CpuBusyTimer = IfThenElse(CpuBusyValue is 1, time() - CpuBusyTime, 0)
KeyboardBusy = (KeyboardIdle < $(MINUTE))
KeyboardNotBusy = ($(KeyboardBusy) == False)
ConsoleBusy = (ConsoleIdle  < $(MINUTE))
JustCPU = ($(CpuBusy) && $(KeyboardNotBusy))
MachineBusy = ($(CpuBusy) || $(KeyboardBusy))
"""

_DESKTOP_RULES = {
    "START": "((KeyboardIdle > $(StartIdleTime)) && "
    '( $(CpuIdle) || (State != "Unclaimed" && State != "Owner")) )',
    "SUSPEND": "($(KeyboardBusy) || ( ($(CpuBusyTimer) > 120) && $(ActivationTimer) > 90))",
    "WANT_SUSPEND": "($(SmallJob) || $(KeyboardNotBusy) || $(IsVanilla) ) && ( $(SUSPEND))",
    "CONTINUE": "($(CpuIdle) && ($(ActivityTimer) > 10) && (KeyboardIdle > $(ContinueIdleTime)))",
    "PREEMPT": '(((Activity == "Suspended") && ($(ActivityTimer) > $(MaxSuspendTime))) || '
    "(SUSPEND && (WANT_SUSPEND == False)))",
    "WANT_VACATE": "$(ActivationTimer) > 600 || $(IsVanilla)",
    "KILL": "False",
    "MaxJobRetirementTime": "0",
}

_UWCS_RULES = {
    **_DESKTOP_RULES,
    "PREEMPTION_REQUIREMENTS": "((SubmitterGroup =?= RemoteGroup) && "
    "($(StateTimer) > (1 * $(HOUR))) && (RemoteUserPrio > TARGET.SubmitterUserPrio * 1.2)) || "
    "(MY.NiceUser == True)",
    "PREEMPTION_RANK": "(RemoteUserPrio * 1000000) - "
    "ifThenElse(isUndefined(TotalJobRuntime), 0, TotalJobRuntime)",
}

_PREEMPT_IF = """
if ! $(1?)
  error : this template needs the name of the macro that holds its condition
endif
PREEMPT = $($(1)) || $(PREEMPT)
WANT_SUSPEND = ($($(1))) =!= true && ($(WANT_SUSPEND))
MAXJOBRETIREMENTTIME = ifThenElse(($($(1))) =?= true, -1, $(MAXJOBRETIREMENTTIME))
"""

_HOLD_IF = """
use POLICY : Preempt_If($(1))
WANT_HOLD = (JobUniverse != 1 && ($($(1)))) || $(WANT_HOLD:false)
WANT_HOLD_SUBCODE = ifThenElse(($($(1))) =?= true, $(2:0), $(WANT_HOLD_SUBCODE:UNDEFINED))
WANT_HOLD_REASON = ifThenElse(($($(1))) =?= true, "$(3+)", $(WANT_HOLD_REASON:UNDEFINED))
"""

_WORKING_HOURS = """
WorkdayBeginHour = $(1:8)
WorkdayEndHour = $(2:17)
RunJobsHours = (ClockMin < $INT(($(WorkdayBeginHour))*60 - 30) || ClockMin > $(WorkdayEndMinute))
NoJobsHours = (ClockMin > $INT(($(WorkdayBeginHour))*60 - 10) && ClockMin < $(WorkdayEndMinute))
WorkdayEndMinute = $INT(($(WorkdayEndHour))*60)
"""

_RUNTIME = "MAX_JOB_RUNTIME = $(1:24*$(HOUR))\n"


def _lines(values: dict[str, str], prefix: str = "") -> str:
    return "".join(f"{prefix}{name} = {value}\n" for name, value in values.items())


def _limit(name: str, macro: str, test: str, subcode: int, reason: str) -> dict[str, str]:
    """The two templates that enforce one limit: by eviction, and by a hold."""
    define = (_RUNTIME if "MAX_JOB_RUNTIME" in test else "") + f"{macro} = {test}\n"
    return {
        f"Preempt_If_{name}": f"{define}use POLICY : Preempt_If({macro})",
        f"Hold_If_{name}": f"{define}use POLICY : Want_Hold_If({macro}, {subcode}, {reason})",
    }


def _role(daemons: str) -> str:
    return f"DAEMON_LIST = $(DAEMON_LIST) {daemons}"


def _without_effect(names: str, reason: str) -> dict[str, str]:
    return {
        name: f"warning : the template {name} has no effect: {reason}" for name in names.split()
    }


TEMPLATES: dict[str, dict[str, str]] = {
    "ROLE": {
        "Personal": _lines(
            {
                "CONDOR_HOST": "127.0.0.1",
                "COLLECTOR_HOST": "$(CONDOR_HOST):0",
                "DAEMON_LIST": "MASTER COLLECTOR NEGOTIATOR STARTD SCHEDD",
            }
        ),
        "CentralManager": _role("COLLECTOR NEGOTIATOR"),
        "Submit": _role("SCHEDD"),
        "Execute": _role("STARTD"),
        "get_htcondor_central_manager": "use ROLE : CentralManager",
        "get_htcondor_submit": "use ROLE : Submit",
        "get_htcondor_execute": "use ROLE : Execute",
    },
    "POLICY": {
        "Always_Run_Jobs": _lines(
            {
                **dict.fromkeys(["START", "CONTINUE", "WANT_VACATE"], "True"),
                **dict.fromkeys(
                    ["SUSPEND", "PREEMPT", "KILL", "WANT_SUSPEND", "IS_OWNER"], "False"
                ),
                "MaxJobRetirementTime": "2147483647",
                "NEGOTIATOR_CONSIDER_PREEMPTION": "False",
            }
        ),
        "Desktop": f"{_DESKTOP_MACROS}{_lines(_DESKTOP_RULES)}IS_OWNER = (START =?= False)",
        "UWCS_Desktop": "use FEATURE : UWCS_Desktop_Policy_Values\nIS_OWNER = (START =?= False)\n"
        + _lines({name: f"$(UWCS_{name})" for name in _UWCS_RULES}),
        "Desktop_Idle": _DESKTOP_MACROS
        + _lines(
            {
                "PreemptKeyboardIdleTime": "60",
                "PreemptCpuBusyTime": "120",
                "START": "(KeyboardIdle > $(StartIdleTime)) && $(CpuIdle)",
                "PREEMPT": "(KeyboardIdle < $(PreemptKeyboardIdleTime)) || "
                "($(CpuBusyTimer) > $(PreemptCpuBusyTime))",
                "IS_OWNER": "(START =?= False)",
            }
        ),
        "Desktop_Hours": _WORKING_HOURS
        + "START = $(RunJobsHours)\nPREEMPT = $(NoJobsHours)\nIS_OWNER = (START =?= False)",
        "Limit_Job_Runtimes": _RUNTIME
        + 'PREEMPT = (Activity == "Busy") && ($(ActivityTimer) > $(MAX_JOB_RUNTIME))\n'
        + "MaxJobRetirementTime = $(MAX_JOB_RUNTIME)+120",
        "Preempt_If": _PREEMPT_IF,
        "Want_Hold_If": _HOLD_IF,
        **_limit(
            "Cpus_Exceeded",
            "CPU_EXCEEDED",
            "(CpusUsage > Cpus + 0.8)",
            101,
            "the job used more processors than its request_cpus",
        ),
        **_limit(
            "Memory_Exceeded",
            "MEMORY_EXCEEDED",
            "(JobUniverse != 13 && MemoryUsage =!= UNDEFINED && MemoryUsage > Memory)",
            102,
            "the job used more memory than its slot has",
        ),
        **_limit(
            "Runtime_Exceeds",
            "RUNTIME_EXCEEDED",
            "(JobStart =!= UNDEFINED && time() - JobStart > $(MAX_JOB_RUNTIME))",
            103,
            "the job ran for more than $(MAX_JOB_RUNTIME) seconds",
        ),
        **_limit(
            "Disk_Exceeded",
            "DISK_EXCEEDED",
            "(JobUniverse != 13 && DiskUsage =!= UNDEFINED && DiskUsage > Disk)",
            104,
            "the job used more disk than its slot has",
        ),
        **_without_effect("Startd_Publish_CpusUsage", "usage is recorded in the job's ad"),
    },
    "FEATURE": {
        "PartitionableSlot": _lines(
            {
                "SLOT_TYPE_$(1:1)": "$(2:100%)",
                "SLOT_TYPE_$(1:1)_PARTITIONABLE": "true",
                "NUM_SLOTS_TYPE_$(1:1)": "1",
            }
        ),
        "StaticSlots": _lines(
            {
                "SLOT_TYPE_$(1:1)": "$(3)",
                "SLOT_TYPE_$(1:1)_PARTITIONABLE": "false",
                "NUM_SLOTS_TYPE_$(1:1)": "$(2:$(NUM_CPUS))",
            }
        ),
        "GPUs": "MACHINE_RESOURCE_INVENTORY_GPUs = "
        "$(LIBEXEC)/condor_gpu_discovery $(1:-properties) $(GPU_DISCOVERY_EXTRA:)",
        "GPUsMonitor": "",  # their use is always measured
        "Policy_Expr_Fragments": _DESKTOP_MACROS,
        "Policy_Hours_To_Start": _WORKING_HOURS,
        "UWCS_Desktop_Policy_Values": _DESKTOP_MACROS + _lines(_UWCS_RULES, "UWCS_"),
        **_without_effect(
            "Monitor StartdCronOneShot StartdCronPeriodic StartdCronContinuous "
            "ScheddCronOneShot ScheddCronPeriodic ScheddCronContinuous OneShotCronHook "
            "PeriodicCronHook ContinuousCronHook CommonCloudAttributesAWS "
            "CommonCloudAttributesGoogle Ganglia",
            "minipool runs no monitors or hooks",
        ),
        **_without_effect(
            "Remote_Config Remote_Runtime_Config", "edit the files and run `minipool reconfig`"
        ),
        **_without_effect(
            "VMware OAuth Adstash HPC_Annex JobsHaveInstanceIDs ScheddUserMapFile "
            "SetJobAttrFromUserMap AssignAccountingGroup Blahp PelicanRetryPolicy "
            "TestingMode_Policy_Values DefaultCheckpointDestination AssignProjectName "
            "ChildCollector PelicanCache",
            "minipool does not have this feature",
        ),
    },
    "SECURITY": _without_effect(
        "Host_Based User_Based Strong Recommended Recommended_v9_0 Recommended_v24_0 "
        "get_htcondor_idtokens FIPS With_Authentication",
        "every link is encrypted, and peers are admitted by their keys",
    ),
}


def template_text(category: str, name: str) -> str:
    """A template's text. Both names ignore case; an empty name only checks the category."""
    templates = TEMPLATES.get(category.upper())
    if templates is None:
        raise MacroError(f"there is no template category {category!r}; use {', '.join(TEMPLATES)}")
    by_key = {key.lower(): key for key in templates}
    if name.lower() in by_key:
        return templates[by_key[name.lower()]]
    if not name:
        return ""
    meant = nearest(name, templates, cutoff=0)
    raise MacroError(f"there is no template {category}:{name}; the nearest is {meant}")
