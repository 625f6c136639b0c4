"""What a run tells others: attributes of its job, and the values of its scripts' macros."""

from itertools import islice

from minipool.dag.core import DagCore, DagStatus
from minipool.wording import plural

FAILURES_SHOWN = 5
_ENDINGS = {DagStatus.ABORTED: "was aborted", DagStatus.REMOVED: "was removed"}


def job_attributes(core: DagCore) -> dict[str, object]:
    nodes, active = core.dag.nodes, core.active
    failures = islice(core.failures.items(), FAILURES_SHOWN)
    return {
        "DAG_Status": core.status.value,
        "DAG_NodesTotal": len(nodes),
        "DAG_NodesDone": len(core.done),
        "DAG_NodesFailed": len(core.failures),
        "DAG_NodesQueued": active["JOB"],
        "DAG_NodesPrerun": active["PRE"],
        "DAG_NodesPostrun": active["POST"],
        "DAG_NodesReady": len(core.attempts) - active.total(),
        "DAG_NodesUnready": len(nodes) - len(core.done) - len(core.failures) - len(core.attempts),
        "DAG_Failures": "\n".join(f"Node {nodes[n].name} failed: {why}" for n, why in failures),
    }


def summary(core: DagCore) -> str:
    ending = _ENDINGS.get(core.status, "failed" if core.exit_code else "finished")
    total, done, failed = len(core.dag.nodes), len(core.done), len(core.failures)
    counts = {"failed": failed, "not run to the end": total - done - failed}
    others = "".join(f", {count} {what}" for what, count in counts.items() if count)
    return f"The DAG {ending}: {done} of {plural(total, 'node')} done{others}."


def script_macros(core: DagCore, index: int, dag_job: int) -> dict[str, object]:
    node, attempt = core.dag.nodes[index], core.attempts[index]
    return {
        "$JOB": node.name,
        "$NODE": node.name,
        "$RETRY": attempt.retry,
        "$MAX_RETRIES": node.retries,
        "$DAGID": dag_job,
        "$DAG_STATUS": core.status.value,
        "$NODE_COUNT": len(core.dag.nodes),
        "$DONE_COUNT": len(core.done),
        "$FAILED_COUNT": len(core.failures),
        "$QUEUED_COUNT": core.active["JOB"],
        "$JOBID": f"{attempt.cluster}.{attempt.count - 1}",
        "$CLUSTERID": attempt.cluster,
        "$JOB_COUNT": attempt.count,
        "$RETURN": attempt.job_code,
        "$SUCCESS": attempt.job_code == 0,
        "$PRE_SCRIPT_RETURN": attempt.pre_code,
    }
