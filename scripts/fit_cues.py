"""Fits the search's CUE_WEIGHTS and verification's SCORE_WEIGHTS to labelled frames, and prints them.

    python scripts/fit_cues.py WORKSPACE DATASET...

Use frames that are kept for this purpose, never a benchmark's. The fits that are compared were themselves chosen by
the current weights, so a penalty keeps the new ones near those; repeat until they settle.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from jigless import pipeline
from jigless.datasets import Dataset
from jigless.geometry import box_iou
from jigless.tracking.search import CUE_WEIGHTS, Search
from jigless.tracking.verification import SCORE_WEIGHTS, score_cues
from jigless.workspace import Workspace

searches, scored, rankings, verdicts = [], [], [], []


def record_search(*arguments):
    searches.append(Search(*arguments))
    return searches[-1]


def record_cues(*arguments):
    scored.append(score_cues(*arguments))
    return scored[-1]


def judge(fit, labels, camera):
    """Whether a part of this kind is there, and whether this is its pose."""
    box = fit.part.box(fit.pose, camera)
    there = [it for it in labels if it.part_id == fit.part.id and box_iou(it.box, box) > 0.5]
    errors = [fit.part.pose_error(fit.pose, it.camera_from_part) for it in there]
    right = any(angle < np.radians(5) and distance < 0.015 for angle, distance in errors)
    return right or any(it.visible_fraction >= 0.5 for it in there), right


def fitted(loss, start, pull):
    return minimize(lambda weights: loss(weights) + pull * ((weights - start) ** 2).sum(), start).x.round(2).tolist()


finder = pipeline.Pipeline(Workspace.open(sys.argv[1]))
with patch.multiple(pipeline, Search=record_search, score_cues=record_cues):
    for labelled in (frame for folder in sys.argv[2:] for frame in Dataset(Path(folder)).frames):
        searches.clear()
        finder.find(frame := labelled.frame(), {})
        for search in searches:
            there, right = np.array([judge(fit, labelled.labels, frame.camera) for fit in search.fits]).T
            verdicts.append(1 if right[0] else 0 if there[0] else -1)  # the right part in a wrong pose teaches nothing
            if right.any():
                rankings.append((np.array([fit.cues for fit in search.fits]), right))

print(
    fitted(lambda w: sum(logsumexp(cues @ w) - logsumexp(cues[right] @ w) for cues, right in rankings), CUE_WEIGHTS, 1)
)
signed = np.array(scored) * np.array(verdicts)[:, None]
weights = fitted(lambda w: np.logaddexp(0, -signed @ w).sum(), np.array(list(SCORE_WEIGHTS.values())), 0.1)
print(dict(zip(SCORE_WEIGHTS, weights, strict=True)))
