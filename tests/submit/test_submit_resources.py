import pytest

from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.languages.config.loading import config_from_text, load_config
from minipool.languages.submit.defaults import ARCH, OPSYS
from tests.submit.helpers import ad, build

SLOT = {"Arch": ARCH, "OpSys": OPSYS, "Cpus": 2, "Memory": 1024, "Disk": 10**6}


@pytest.mark.parametrize(
    ("line", "attribute", "value"),
    [
        ("request_memory = 1.5 GB", "RequestMemory", 1536),
        ("request_memory = 100k", "RequestMemory", 1),
        ("request_memory = 1e3", "RequestMemory", 1000),
        ("request_memory = undefined", "RequestMemory", 128),
        ("request_memory = 2 * X", "RequestMemory", {"expr": "2 * X"}),
        ("request_disk = 2GiB", "RequestDisk", 2 * 2**20),
        ("request_disk = 77", "RequestDisk", 77),
        ("RequestCpus = 4.0", "RequestCpus", 4),
        ("request_GPUs = 1", "RequestGPUs", 1),
        ("request_Licence = 2", "RequestLicence", 2),
        ("retry_request_memory = 1G, 2G", "RetryRequestMemory", [1024, 2048]),
        ("retry_request_memory_max = 1G", "RetryRequestMemory", [1024]),
        (
            "retry_request_memory_increase = 100\nretry_request_memory_max = 400",
            "RetryRequestMemory",
            [228, 328, 400],
        ),
        (
            "retry_request_memory_increase = RequestMemory * 2\nretry_request_memory_max = 600",
            "RetryRequestMemory",
            [256, 512, 600],
        ),
    ],
)
def test_requests(line, attribute, value):
    assert repr(ad(line)[attribute]) == repr(value)


@pytest.mark.parametrize(
    "line",
    [
        "request_memory = 2 gigs",
        "request_memory = 1,5GB",
        'request_memory = "2GB"',
        "request_memory = 999999999999999999T",
        "request_cpus = -1",
        "retry_request_memory = 2G, 1G",
        "retry_request_memory_increase = 1G",
        "retry_request_memory_increase = 1\nretry_request_memory_max = 1T",
    ],
)
def test_bad_requests(line):
    with pytest.raises(MinipoolError, match=f"job.sub:2: {line.split()[0]}"):
        build(line)


@pytest.mark.parametrize(
    ("lines", "slot", "matches"),
    [
        ("", {}, True),
        ("", {"Arch": "other"}, False),
        ('requirements = Arch == "other"', {"Arch": "other"}, True),
        ('requirements = Name =!= "arch"', {"Arch": "other"}, False),
        ("requirements = true || false // any", {"Cpus": 0}, False),
        (r'requirements = regexp("^n\d$", Name)', {"Name": "n1"}, True),
        ("+Requirements = Fast", {"Fast": False}, False),
        ("request_cpus = 3", {}, False),
        ("request_memory = 2G", {}, False),
        ("request_disk = 2G", {}, False),
        ("request_gpus = 0", {}, True),
        ("+RequestGpus = 1", {}, False),
        ("request_fpga = 1", {}, False),
        ("request_fpga = 1", {"FPGA": 1}, True),
        ("+RequestRuntime = 3600", {}, True),
        ("universe = standard", {}, False),
        ("universe = standard", {"HasCRIU": True}, True),
        ("should_transfer_files = NO", {"FileSystemDomain": "far"}, False),
        ("should_transfer_files = NO", {"FileSystemDomain": "here"}, True),
    ],
)
def test_requirements(lines, slot, matches):
    job = ClassAd(ad(lines) | {"FileSystemDomain": "here"})
    assert (job.evaluate("Requirements", ClassAd(SLOT | slot)) is True) is matches


def test_gpu_properties():
    job = ad("request_gpus = 1\nrequire_gpus = A || B\ngpus_minimum_memory = 4G")
    assert job["RequireGPUs"] == {"expr": "(A || B) && (GlobalMemoryMb >= 4096)"}


def test_only_a_job_that_asks_for_no_memory_is_marked():
    assert ad("")["RequestMemoryDefaulted"] is True
    assert "RequestMemoryDefaulted" not in ad("request_memory = 128")
    assert "RequestMemoryDefaulted" not in ad("+RequestMemory = 128")


def test_the_pool_supplies_defaults():
    config = config_from_text('JOB_DEFAULT_REQUESTMEMORY = 1G\nSUBMIT_ATTRS = Lab\nLab = "x"')
    job = ad("", config=config)
    assert (job["RequestMemory"], job["RequestMemoryDefaulted"], job["Lab"]) == (1024, True, "x")
    job = ad('request_memory = 5\n+lab = "y"', config=config)
    assert (job["RequestMemory"], job["Lab"]) == (5, "y")


def test_the_built_in_defaults_are_those_of_the_configuration():
    config = load_config([])
    assert ad("", config=config) == ad("")
    assert (config.text("ARCH"), config.text("OPSYS")) == (ARCH, OPSYS)
