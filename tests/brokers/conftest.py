import pytest

from tests.brokers.rig import Run


@pytest.fixture
def run_of(tmp_path):
    """Makes runs, and ends them after the test."""
    runs = []

    def run_of(name, source, **sections):
        folder = tmp_path / f"run-{len(runs)}"
        folder.mkdir()
        runs.append(Run(folder, name, source, **sections))
        return runs[-1]

    yield run_of
    for run in runs:
        run.kill()
