import os

import pytest

from tests.gpus.nvidia_smi import Driver


@pytest.fixture
def driver(site, tmp_path, monkeypatch):
    """A stand-in for NVIDIA's driver, for this process and for the pools of `site`."""
    driver = Driver(tmp_path / "driver")
    monkeypatch.setenv("PATH", f"{driver.folder}:{os.environ['PATH']}")
    site.env["PATH"] = os.environ["PATH"]
    site.env.pop("CUDA_VISIBLE_DEVICES", None)
    return driver
