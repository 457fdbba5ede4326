"""Another package adds components by entry point."""

import subprocess
import sys
from typing import Literal

import pytest
from pydantic import ValidationError

from stream_outlier.thresholds.base import ThresholdOptions
from stream_outlier.thresholds.fixed import FixedOptions

PLUGIN = """
from typing import Literal
from stream_outlier.thresholds.base import ThresholdOptions
from stream_outlier.thresholds.fixed import FixedThreshold

class SigmasOptions(ThresholdOptions):
    type: Literal["sigmas"] = "sigmas"

    def build(self, columns):
        return FixedThreshold(3 * len(columns) ** 0.5)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(ThresholdOptions, "_members", ThresholdOptions.registered())
    monkeypatch.syspath_prepend(tmp_path)

    def install(entry_point="sigmas = acme", source=PLUGIN):
        (tmp_path / "acme.py").write_text(source)
        metadata = tmp_path / "acme-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[stream_outlier.thresholds]\n{entry_point}\n")

    yield install
    sys.modules.pop("acme", None)


def test_a_plugin_is_imported_only_when_it_is_named(install):
    install()
    ThresholdOptions.model_validate("rate")
    with pytest.raises(ValidationError, match=r"did you mean .?sigmas"):
        ThresholdOptions.model_validate("sigmaz")
    assert "acme" not in sys.modules
    assert ThresholdOptions.model_validate("sigmas").build(range(4)).value == 6


def test_a_plugin_is_listed(install):
    install()
    assert "sigmas" in ThresholdOptions.registered()


def test_a_plugin_passes_the_checks_without_pytest(install, tmp_path):
    install()
    program = (
        "import sys; from stream_outlier.testing import check_threshold; "
        "check_threshold('sigmas'); assert 'pytest' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("entry_point", "problem"),
    [("other = acme", "has no such type"), ("other = acme_missing", "cannot be loaded")],
)
def test_a_broken_plugin_is_named(install, entry_point, problem):
    install(entry_point)
    with pytest.raises(ValidationError, match=f"acme.* {problem}"):
        ThresholdOptions.model_validate("other")


def test_a_built_in_type_cannot_be_taken_even_before_its_import(install, tmp_path):
    install(source=PLUGIN.replace('"sigmas"', '"chi2"'))
    command = [sys.executable, "-c", "import acme"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Chi2Options and acme.SigmasOptions have the type 'chi2'" in done.stderr


def test_a_subclass_takes_a_type_only_by_naming_it(install):
    class Inheriting(FixedOptions):
        pass

    assert ThresholdOptions.registered()["fixed"] is FixedOptions
    with pytest.raises(ValueError, match="have the type 'fixed'"):

        class Repeating(FixedOptions):
            type: Literal["fixed"] = "fixed"
