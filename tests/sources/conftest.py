import pytest

from stream_outlier.sources.file import follower


@pytest.fixture(autouse=True)
def _look_at_every_read(monkeypatch):
    monkeypatch.setattr(follower, "_SWEEP_SECONDS", 0)
    monkeypatch.setattr(follower, "_LISTING_SECONDS", 0)
