import pytest

from stream_outlier.sources.file import source as file_source


@pytest.fixture(autouse=True)
def _look_at_every_read(monkeypatch):
    monkeypatch.setattr(file_source, "_SWEEP_SECONDS", 0)
    monkeypatch.setattr(file_source, "_LISTING_SECONDS", 0)
