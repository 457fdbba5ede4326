"""How a key is written as labels, alike in metrics and in alerts."""

import re
from collections.abc import Container

from stream_outlier.render.text import printable, subject

_OURS = ("alertname", "bound", "feature", "incident", "key", "kind", "pipeline", "severity")
_PROMETHEUS = ("alertstate", "instance", "job", "le", "quantile")
# Scrape configs and other tools commonly attach these to every series.
_TARGETS = ("container", "endpoint", "env", "namespace", "pod", "service", "stage", "type")
_TAKEN = frozenset(_OURS + _PROMETHEUS + _TARGETS)


def key_labels(key: dict[str, str], pipeline: str, taken: Container[str] = ()) -> dict[str, str]:
    """`key`, which names the key for people, and one label for each of its fields."""
    labels = {"key": subject(key, pipeline)}
    for field, value in key.items():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|[^a-zA-Z0-9]+", "_", field).strip("_").lower()
        if not name[:1].isalpha():
            name = f"key_{name}"
        while name in _TAKEN or name in taken or name in labels:
            name = f"key_{name}"
        labels[name] = printable(value)
    return labels
