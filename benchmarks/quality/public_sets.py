"""The protocol of each public data set. Each takes a config's sections, and gives its figures."""

import json

import numpy as np

from benchmarks.quality import episode_score
from benchmarks.quality.detection import detect
from benchmarks.quality.nab_score import nab_score
from benchmarks.quality.recordings import data_folder, recordings, turbofans

SKAB_FIRST_JUDGED = 400
TABULAR_FIRST_JUDGED = 256
USEFUL_LEAD = 20
"""The cycles before an engine's failure that leave time to act."""


def series_of(name):
    return recordings(f"series/{name}/*.parquet")


def episodes(name, flag_rows):
    """The episode counts of a set of series, whose rows `flag_rows(recording)` flags."""
    total = episode_score.pooled(
        episode_score.count(flag_rows(each), each.labels) for each in series_of(name)
    )
    return {"f1": total.f1, **total._asdict()}


def series(name, sections):
    return episodes(name, lambda recording: detect(recording, sections).flagged)


def nab(sections):
    labels = json.loads((data_folder() / "nab/windows.json").read_text())
    alerts = {name: detect(*recordings(f"nab/{name}"), sections).alerts for name in labels}
    return {"score": float(nab_score(alerts, labels))}


def skab_runs():
    return recordings("skab/other/*.csv") + recordings("skab/valve*/*.csv")


def skab_figures(runs, flags):
    flagged = np.concatenate([each[SKAB_FIRST_JUDGED:] for each in flags])
    faulty = np.concatenate([run.labels[SKAB_FIRST_JUDGED:] == 1 for run in runs])
    return {
        "f1": float(2 * (flagged & faulty).sum() / (flagged.sum() + faulty.sum())),
        "normal_flagged": float(flagged[~faulty].mean()),
    }


def skab(sections):
    """Row by row: the F1, and the shares flagged of normal rows and of the fault-free run."""
    runs, (fault_free,) = skab_runs(), recordings("skab/anomaly-free/*.csv")
    return skab_figures(runs, [detect(run, sections).flagged for run in runs]) | {
        "fault_free_flagged": float(detect(fault_free, sections).flagged.mean())
    }


def turbofan(sections):
    """Each engine's first incident. One in the first third of its life is a false warning."""
    fleet = turbofans()
    alerts = np.sort(detect(fleet, sections).alerts)
    units, first = np.unique(fleet.units[alerts], return_index=True)
    lives = np.bincount(fleet.units)[units]
    leads = np.array([(fleet.units[row + 1 :] == fleet.units[row]).sum() for row in alerts[first]])
    return {
        "engines": len(np.unique(fleet.units)),
        "warned": int((leads >= USEFUL_LEAD).sum()),
        "median_lead": float(np.median(leads)) if len(leads) else float("nan"),
        "false_warnings": int((lives - leads <= lives / 3).sum()),
    }


def tabular(sections):
    from sklearn.metrics import average_precision_score, roc_auc_score

    judged = [
        (each.labels[TABULAR_FIRST_JUDGED:], detect(each, sections).scores[TABULAR_FIRST_JUDGED:])
        for each in recordings("tabular/*.csv")
    ]
    return {
        "roc_auc": float(np.mean([roc_auc_score(*each) for each in judged])),
        "average_precision": float(np.mean([average_precision_score(*each) for each in judged])),
    }
