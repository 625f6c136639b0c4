"""What a node offers under the limits of its control groups."""

import pytest

from minipool.languages.config import cgroup_limits, facts

GB = str(2**30)
V2 = "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 22 0:27 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
32 22 0:28 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"""
IN_V1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/"


def limited_v1(group):
    return {
        f"memory/{group}/memory.limit_in_bytes": GB,
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": "250000",
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100000",
    }


UNLIMITED_V1 = {
    "memory/docker/a/memory.limit_in_bytes": "9223372036854771712",
    "cpu,cpuacct/docker/a/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/docker/a/cpu.cfs_period_us": "100000",
}
NESTED_V2 = {
    "a/memory.max": GB,
    "a/cpu.max": "800000 100000",
    "a/b/cpu.max": "250000 100000",
    "a/b/c/memory.max": "max",
    "a/b/c/cpu.max": "max 100000",
    "other/memory.max": "4096",
}


@pytest.mark.parametrize(
    ("groups", "mounts", "files"),
    [
        ("0::/", V2, {"memory.max": GB, "cpu.max": "250000 100000"}),
        ("0::/a/b/c", V2, NESTED_V2),
        (IN_V1, V1.format("/"), limited_v1("docker/a")),
        (IN_V1, V1.format("/"), limited_v1("docker") | UNLIMITED_V1),
        (IN_V1, V1.format("/docker/a"), limited_v1(".")),
    ],
    ids=["container", "nested", "v1", "v1 nested", "v1 container"],
)
def test_the_tightest_limit_is_offered(tmp_path, monkeypatch, groups, mounts, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroup_limits, "ROOT", f"{tmp_path}/")
    monkeypatch.setattr(facts, "usable_cpus", lambda: 64)
    detected = facts.detect_facts("/")
    assert (detected["DETECTED_MEMORY"], detected["DETECTED_CPUS"]) == ("1024", "3")
