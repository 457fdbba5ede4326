"""A first model for `auto` from what another scorer has learned, so that no key goes blind."""

import numpy as np

from stream_outlier.batch import Structs
from stream_outlier.scorers.parts.feature_stats import SCALE_FIELDS

_WEIGHT = 100
"""How many values the seed counts for, so that the feature's own soon take over."""
_BLOCKS = 16
_MEAN_DEVIATION, _MEAN_CHANGE = 0.8, 1.13
_PEAKS = {"median": 1.2, "upper": 1.6, "top": 2.4}
"""What normal noise gives, in standard deviations."""


def seed_features(former: Structs, features: Structs, tracks: Structs) -> None:
    """Take each feature for noise round its stored location. One still warming up starts afresh."""
    known = former["ready"]
    former, seeded, track = former[known], features[known], tracks[known]
    for name, _ in SCALE_FIELDS:
        seeded[name] = former[name]
    deviation = former["scale"]
    seeded["seen"] = np.minimum(former["seen"], _WEIGHT)
    seeded["moves"], seeded["slow_blocks"] = seeded["seen"], _BLOCKS
    seeded["scale"] = seeded["noise"] = track["error"] = _MEAN_DEVIATION * deviation
    seeded["step"] = seeded["activity"] = _MEAN_CHANGE * deviation
    # The spread may all be a daily cycle, which the slow views would see whole.
    seeded["slow_reach"] = deviation[:, None]
    sudden = seeded["sudden"]
    sudden["reach"], sudden["blocks"] = _PEAKS["top"] * deviation, _BLOCKS * (deviation > 0)
    for name, peak in _PEAKS.items():
        sudden[name] = np.log(peak * deviation, where=deviation > 0, out=np.zeros(len(former)))
    track["last"] = track["other"] = track["recent"] = former["location"]
    features[known], tracks[known] = seeded, track
