import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The public data sets, which are not part of the repository."""
    if "STREAM_OUTLIER_DATA" not in os.environ:
        pytest.skip(
            "set STREAM_OUTLIER_DATA to the folder of public data (see docs/performance.md)"
        )
    return Path(os.environ["STREAM_OUTLIER_DATA"])
