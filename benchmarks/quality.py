"""How well the presets detect, through the real pipeline, on the data in STREAM_OUTLIER_DATA.

`python -m benchmarks.quality folds` cross-validates each preset's settings over files instead,
and `detection` leaves out noise and speed.
"""

from benchmarks.timing import compare, rate_of, use_one_core

use_one_core()

import json
import os
import sys
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.nab_score import nab_score
from stream_outlier.batch import Chunk
from stream_outlier.config import Config
from stream_outlier.config.presets import PRESETS
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.formats.reader import ChunkReader

NOT_FEATURES = {"timestamp", "datetime", "anomaly", "changepoint", "label"}


def data():
    return Path(os.environ["STREAM_OUTLIER_DATA"])


def run_file(path, **sections):
    content = path.read_bytes()
    names = content.decode().splitlines()[0].replace(";", ",").split(",")
    sections["features"] = [name for name in names if name not in NOT_FEATURES]
    sections["time"] = next((name for name in names if name in ("timestamp", "datetime")), None)
    sections["label"] = next((name for name in names if name in ("anomaly", "label")), None)
    pipeline = Pipeline(Config.model_validate(sections))
    results = pipeline.process_table(ChunkReader(pipeline.fields).decode(Chunk(content, path.name)))
    assert not results.rejected
    return results


def noise_table(pipeline, values):
    names = pipeline.fields.numbers
    rows = [dict(zip(names, row, strict=True)) for row in values.tolist()]
    return ChunkReader(pipeline.fields).decode_records(rows)


def pipeline_for(preset, width):
    features = [f"f{index}" for index in range(width)]
    return Pipeline(Config.model_validate({"features": features, "preset": preset}))


def alerts(results):
    fired = [each for each in results.incidents if each["status"] == "firing"]
    return [each["seq"] for each in fired if each["kind"] != "silence"]


@cache
def nab_labels():
    return json.loads((data() / "nab/windows.json").read_text())


def nab_files(**sections):
    """A row for each file: the points that it earned, and the most that it could."""
    rows = []
    for name, labels in nab_labels().items():
        found = alerts(run_file(data() / "nab" / name, preset="metrics", **sections))
        # The scorer divides by the windows, so a file without any gets one that is never hit.
        padded = {name: labels, "": {"n": 10, "windows": [[5, 9]]}}
        windows = sum(last >= min(int(0.15 * labels["n"]), 750) for _, last in labels["windows"])
        rows.append((nab_score({name: found, "": []}, padded) * (windows + 1), windows))
    return np.array(rows)


def nab_total(rows):
    return rows[:, 0].sum() / rows[:, 1].sum()


def skab_files(**sections):
    """A row for each file: hits, false alarms, misses and quiet normal rows."""
    rows = []
    for path in sorted(data().glob("skab/[ov]*/*.csv")):
        results = run_file(path, preset="sensors", **sections)
        flags, faults = results.anomalous[400:], results.labels[400:] == 1
        rows.append([(flags & faults), (flags & ~faults), (~flags & faults), (~flags & ~faults)])
    return np.array([[part.sum() for part in row] for row in rows])


def skab_f1(rows):
    hits, false, missed, _ = rows.sum(axis=0)
    return 2 * hits / (2 * hits + false + missed)


def skab_false_alarms(rows):
    return rows[:, 1].sum() / rows[:, [1, 3]].sum()


def skab_fault_free(**sections):
    path = next(data().glob("skab/anomaly-free/*.csv"))
    return run_file(path, preset="sensors", **sections).anomalous.mean()


def tabular_files(**sections):
    """A row for each file: ROC AUC and average precision."""
    rows = []
    for path in sorted(data().glob("tabular/*.csv")):
        results = run_file(path, preset="transactions", **sections)
        judged = results.labels[256:], results.scores[256:]
        rows.append((roc_auc_score(*judged), average_precision_score(*judged)))
    return np.array(rows)


def noise_incidents(preset, width, runs=20, draw="normal"):
    """Incidents in 3,000 events of noise, counted from the first."""
    rng, opened = np.random.default_rng(width), 0
    for _ in range(runs):
        pipeline = pipeline_for(preset, width)
        table = noise_table(pipeline, getattr(rng, draw)(size=(3_000, width)))
        opened += len(alerts(pipeline.process_table(table)))
    return opened / runs


def speed(preset, width, events=30_000):
    pipeline = pipeline_for(preset, width)
    table = noise_table(pipeline, np.random.default_rng(0).normal(size=(events, width)))
    pipeline.process_table(table)
    return rate_of(lambda: pipeline.process_table(table), events)


def show(name, figure, *, least=None, most=None):
    met = figure >= least if most is None else figure <= most
    target = f"at least {least}" if most is None else f"at most {most}"
    print(f"{name:<58}{figure:>8.3f}  {target}: {'met' if met else 'MISSED'}", flush=True)
    return met


def detection():
    skab, tabular = skab_files(), tabular_files().mean(axis=0)
    return [
        show("metrics: NAB, standard profile", nab_total(nab_files()), least=79),
        show("sensors: SKAB, F1", skab_f1(skab), least=0.8),
        show("sensors: SKAB, share of normal rows flagged", skab_false_alarms(skab), most=0.12),
        show("sensors: SKAB, share of the fault-free run flagged", skab_fault_free(), most=0.01),
        show("transactions: tabular, mean ROC AUC", tabular[0], least=0.83),
        show("transactions: tabular, mean average precision", tabular[1], least=0.32),
    ]


def against_targets():
    met = detection()
    for preset, width in product(PRESETS, (1, 8, 50)):
        name = f"{preset}: incidents in 3,000 events of noise, {width} wide"
        met.append(show(name, noise_incidents(preset, width), most=1))
    for preset, width in zip(PRESETS, (1, 8, 8), strict=True):
        compare(f"{preset}, {width} wide", speed(preset, width), "wanted", 50_000, 1)
    return all(met)


def cross_validate(name, grid, measure, total):
    """Judge each file by the settings that are best on all the others."""
    tables = [measure(**sections) for sections in grid]
    files = range(len(tables[0]))
    held_out = [max(tables, key=lambda rows: total(np.delete(rows, n, axis=0)))[n] for n in files]
    worst, middle, best = np.quantile([total(rows) for rows in tables], [0, 0.5, 1])
    print(
        f"{name}: held out {total(np.array(held_out)):.3f}; over {len(grid)} settings "
        f"worst {worst:.3f}, median {middle:.3f}, best {best:.3f}"
    )


def over_folds():
    grid = [
        {
            "scorer": {"window": window},
            "threshold": {"value": value},
            "incidents": {"close_after": f"{quiet} events"},
        }
        for window, value, quiet in product((4_096, 8_192), (1.1, 1.3, 1.5, 1.8), (75, 100, 150))
    ]
    cross_validate("NAB", grid, nab_files, nab_total)
    grid = [
        {"scorer": {"over": over, "sigmas": bar, "half_life": life}, "threshold": {"value": bar}}
        for over, bar, life in product((8, 12, 16), (5, 5.5, 6), (300, 400, 600))
    ]
    cross_validate("SKAB F1", grid, skab_files, skab_f1)
    grid = [
        {"scorer": {"members": ["gaussian", *members]}}
        for k, metric in product((20, 40, 50), ("euclidean", "manhattan"))
        for knn in [{"type": "knn", "k": 50, "metric": "manhattan"}]
        for lof in [{"type": "lof", "k": k, "metric": metric}]
        for members in ([lof], [knn, lof])
    ]
    cross_validate("tabular ROC AUC", grid, tabular_files, lambda rows: rows[:, 0].mean())


if __name__ == "__main__":
    if "folds" in sys.argv:
        over_folds()
    else:
        sys.exit(not (all(detection()) if "detection" in sys.argv else against_targets()))
