import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and with no deadline: a first call may compile a kernel.
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """Gives the path of a public data set under DETECTRON2_DATASETS, or skips the test."""

    def find(name):
        path = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")) / name
        if not path.exists():
            pytest.skip(f"{name} is not under DETECTRON2_DATASETS")
        return path

    return find


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its exit status, standard output and standard error."""
    from eigencontour_d2.cli import main

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
