"""A batch's way through the transforms, the scorer, the threshold and the incidents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_outlier.batch import Batch, Column, Text
from stream_outlier.config import Config
from stream_outlier.core.key_index import KeyIndex
from stream_outlier.core.late_labels import LabelJoinBuffer
from stream_outlier.features.explanation import Explanation
from stream_outlier.features.graph import FeatureGraph, Trace
from stream_outlier.features.labels import LateLabels
from stream_outlier.features.transforms.base import Rows, TransformContext
from stream_outlier.incidents.tracker import Incidents, KeyNames
from stream_outlier.kernels.hashing import identify
from stream_outlier.model.results import Results
from stream_outlier.model.state import KeyedState

_NO_TIMES = np.empty(0, np.int64)


def build_incidents(config: Config, keys: KeyNames, columns: Sequence[Column] = ()) -> Incidents:
    """The incident tracker of a config. Without `columns`, it looks for no stuck values."""
    rules = config.incidents
    if any(feature.adds_up for feature in config.features):
        # A key that stops shows as zeros at once, and is retired by the time they end.
        rules = rules.model_copy(update={"silence": False})
    return Incidents(rules, pipeline=config.name, columns=columns, keys=keys)


class Scoring:
    def __init__(self, config: Config, keys: KeyIndex) -> None:
        self.seq = 0
        self._keys, self._learn, self._entities = keys, config.learn, config.entities
        zone = config.time.zone if config.time else "UTC"
        self.chains = FeatureGraph(config.features, TransformContext(zone, bool(config.key)))
        columns = self.chains.columns
        self.scorer = config.scorer.build(columns)
        self.threshold = config.threshold.build(columns)
        self.incidents = build_incidents(config, keys, columns)
        label = config.label
        self._waiting = LabelJoinBuffer(label.wait, len(columns)) if label and label.id else None
        self.stages: dict[str, KeyedState] = {
            **({"waiting": self._waiting} if self._waiting else {}),
            **self.chains.transforms,
            "chains": self.chains,
            "scorer": self.scorer,
            "threshold": self.threshold,
            "incidents": self.incidents,
        }

    def run(
        self,
        inputs: Batch,
        texts: Mapping[str, Text],
        event: Callable[[int], dict[str, Any]],
        training: bool,
        late: LateLabels | None = None,
    ) -> Results:
        learn = training or self._learn
        batch, traces = self._transform(inputs, texts, learn)
        results = Results(
            self.seq,
            times=batch.times,
            key_codes=batch.slots,
            keys=self._keys.objects,
            event=event,
            labels=batch.labels,
        )
        if late and self._waiting:
            first_seq = -1 if training else self.seq
            scored, results.late_labels, results.unmatched_labels = self._waiting.score(
                self.scorer, batch, first_seq, late, learn
            )
        else:
            scored = self.scorer.process(batch, learn=learn)
        scores = results.scores = scored.scores
        explanation = Explanation(
            self.chains, batch.values, traces, texts, scores, scored.attributions
        )
        explanation.ignore_small_deviations()
        results.explain, results.bands = explanation.features, explanation.bands
        results.cutoffs = self.threshold.cutoffs(batch, scores, scored.resolutions, learn)
        results.anomalous = scores > results.cutoffs
        if not training:
            results.incidents = self.incidents.process(
                self.chains.readings(inputs), scores, results.anomalous, self.seq, results.explain
            )
            self.seq += len(batch)
        return results

    def _transform(
        self, inputs: Batch, texts: Mapping[str, Text], learn: bool
    ) -> tuple[Batch, list[Trace]]:
        if not self.chains.transforms:
            return inputs, []
        entities = {field: identify(texts[field]) for field in self._entities}
        rows = Rows(inputs.slots, _NO_TIMES if inputs.times is None else inputs.times, entities)
        values, traces = self.chains.apply(inputs.values, rows, learn)
        return replace(inputs, values=values), traces
