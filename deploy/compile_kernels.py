"""Fill the kernel cache by rehearsing every scorer, preset and format, for a quick start."""

from typing import get_args

from stream_outlier.config import Config
from stream_outlier.config.presets import Preset
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.runtime.precompile import precompile
from stream_outlier.scorers.base import ScorerOptions

VARIANTS = {
    # river's detectors have no kernels.
    **{name: {"scorer": name} for name in ScorerOptions.registered() if name != "river"},
    "auto without times": {"scorer": "auto", "time": None},
    "auto with one feature": {"scorer": "auto", "features": ["a"]},
    "full covariance": {"scorer": {"type": "gaussian", "covariance": "full"}},
    **{name: {"preset": name} for name in get_args(Preset)},
    **{name: {"source": {"type": "stdin", "format": name}} for name in ("csv", "logfmt")},
    "windows": {"aggregate": "1m", "features": [{"aggregate": "count"}]},
}

if __name__ == "__main__":
    usual = {"source": "stdin", "time": "ts", "key": "key", "features": ["a", "b"], "label": "is"}
    for name, sections in VARIANTS.items():
        config = Config.model_validate(usual | sections)
        Pipeline(config).load(precompile(config).dump())
        print("compiled", name, flush=True)
