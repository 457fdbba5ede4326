"""The package as users get it: from a wheel or a git URL, outside the checkout, and read-only."""

import os
import subprocess
import sys
from importlib.resources import files

import pytest

WATER_FLOW = str(files("river") / "datasets/water-flow.csv")


def install(requirement, target):
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*command, "--target", target, requirement], check=True)


def run_installed(target, folder, *arguments, **environment):
    """The target comes first on the path, so the checkout's own copy is not the one that runs."""
    command = [sys.executable, target / "bin/stream-outlier", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(target), **environment}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(params=["wheel", "git"])
def installed(request, pytestconfig, tmp_path):
    root, target = pytestconfig.rootpath, tmp_path / "site"
    if request.param == "wheel":
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(build, cwd=root, check=True, capture_output=True)
        install(next(tmp_path.glob("*.whl")), target)
    elif (root / ".git").exists():
        install(f"git+{root.as_uri()}", target)
    else:
        pytest.skip("this copy is not a git repository")
    return target


def test_the_installed_command_finds_the_faults(installed, pytestconfig, tmp_path):
    before = set(installed.rglob("*"))
    config = pytestconfig.rootpath / "configs/water-flow.yaml"
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    first, second = (
        run_installed(installed, tmp_path, "run", config, WATER_FLOW, **cache) for _ in range(2)
    )
    assert first.returncode == 0, first.stderr
    for day in ("2022-03-24", "2022-03-29", "2022-04-27"):
        assert f'"started":"{day}' in first.stdout
    assert second.stdout == first.stdout
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr
    assert set(installed.rglob("*")) == before, "a read-only install could not have written these"


def test_kernels_are_cached_without_a_home(tmp_path):
    environment = {"HOME": "/proc/nowhere", "TMPDIR": str(tmp_path)}
    program = "import numpy, stream_outlier.kernels.quickselect as s; "
    program += "s.kth_smallest(numpy.ones(3), 3, 1, numpy.ones((2, 4)))"
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert list(tmp_path.rglob("*kth_smallest*.nbi"))
    assert next(tmp_path.iterdir()).stat().st_mode & 0o077 == 0
