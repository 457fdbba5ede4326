"""Presets: fixed choices of scorer, threshold and incident rules for three kinds of stream."""

from typing import Any, Literal

Preset = Literal["metrics", "sensors", "transactions"]

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "metrics": {
        "scorer": {"type": "novelty"},
        "threshold": {"type": "fixed", "value": 1.5},
        "incidents": {"close_after": "100 events"},
    },
    "sensors": {
        "scorer": {"type": "shift"},
        "threshold": {"type": "fixed", "value": 5.5},
    },
    "transactions": {
        "scorer": {
            "type": "ensemble",
            "members": [
                {"type": "gaussian"},
                {"type": "knn", "k": 50, "metric": "manhattan"},
                {"type": "lof", "k": 40},
            ],
        },
        # Rescaled scores creep up while the windows fill, and the cut-off lags behind them.
        "threshold": {"type": "rate", "rate": 1e-5},
        # Records owe nobody a rhythm, and may well repeat an amount.
        "incidents": {"close_after": "1 event", "silence": False, "stuck": False},
    },
}

PRESET_VERSIONS = {"metrics": 1, "sensors": 1, "transactions": 1}
"""Raised with every change to a preset, and recorded in each dump.

A preset may change `Tuning` options freely. For any other change to its scorer, the new scorer
must be able to `seed` itself from the old one, so that nobody who changed nothing loses a model.
"""


def expand(config: dict[str, Any]) -> dict[str, Any]:
    """A config's plain data with its preset written out. Whatever the config sets itself wins.

    A section is merged option by option, unless it names another `type`.
    """
    expanded = {name: section for name, section in config.items() if name != "preset"}
    preset = PRESETS.get(str(config.get("preset")), {})
    for name, section in preset.items():
        own = config.get(name) or {}
        own = {"type": own} if isinstance(own, str) else own
        if isinstance(own, dict) and own.get("type") in (None, section.get("type")):
            expanded[name] = section | own
    # A preset's cut-off means nothing to another scorer.
    scorer = expanded.get("scorer")
    kind = scorer.get("type") if isinstance(scorer, dict) else scorer
    if preset and kind != preset["scorer"]["type"] and not config.get("threshold"):
        del expanded["threshold"]
    return expanded
