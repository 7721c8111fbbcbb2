"""Scores of predictions."""

import numpy as np

from polytoken.datasets.targets import Target

Metrics = dict[str, float]

_PERCENTAGES = ("accuracy", "balanced_accuracy", "exact_match", "recall_at_1", "recall_at_10")


def score(target: Target, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Metrics:
    """Score n answers, each of which stands for `weights` samples or elements.

    `truth` is as `Truth.values`; `predicted` is [n] values or [n, classes] probabilities.
    """
    if target.classes is None:
        errors = predicted - truth
        mean_square, mean = (float(np.average(x, weights=weights)) for x in (errors**2, np.abs(errors)))
        return {"rmse": mean_square**0.5, "mae": mean}
    if target.multilabel:
        return _score_sets(truth, predicted)
    truth, chosen = truth.astype(np.int64), predicted.argmax(1)
    metrics = {"accuracy": float(np.average(chosen == truth, weights=weights))}
    # Counted from 1, since a class that never trained is -1.
    hits, held, given = (
        np.bincount(classes + 1, counts, target.outputs + 1)
        for classes, counts in ((truth, weights * (chosen == truth)), (truth, weights), (chosen, weights))
    )
    if target.imbalanced or target.balanced:
        metrics["balanced_accuracy"] = float(np.mean(hits[held > 0] / held[held > 0]))
    if target.per_token:
        union = held + given - hits
        metrics["mean_iou"] = float(np.mean(hits[union > 0] / union[union > 0]))
    if target.outputs == 2 and len(set(truth == 1)) == 2:
        from sklearn.metrics import average_precision_score, roc_auc_score

        metrics["roc_auc"] = float(roc_auc_score(truth == 1, predicted[:, 1], sample_weight=weights))
        if target.imbalanced and (truth == (rare := int(np.argmin(target.shares)))).any():
            precision = average_precision_score(truth == rare, predicted[:, rare], sample_weight=weights)
            metrics["average_precision"] = float(precision)
    return metrics


def _score_sets(truth: np.ndarray, chances: np.ndarray) -> Metrics:
    from sklearn.metrics import average_precision_score

    chosen = np.pad(chances > 0.5, ((0, 0), (0, 1)))  # the last column is for labels that never trained
    given = truth.sum() + chosen.sum()
    metrics = {
        "f1": float(2 * (truth & chosen).sum() / given) if given else 1.0,
        "exact_match": float((truth == chosen).all(1).mean()),
    }
    if len(present := np.flatnonzero(truth[:, :-1].any(0))):
        precisions = [average_precision_score(truth[:, label], chances[:, label]) for label in present]
        metrics["average_precision"] = float(np.mean(precisions))
    return metrics


def shortfall(target: Target, metrics: Metrics) -> float:
    """Return one number, lower for a better model and of like size for any target."""
    if target.classes is None:
        return metrics["rmse"] / target.spread
    if target.multilabel:
        return 1 - metrics.get("average_precision", metrics["f1"])
    preferred = ("mean_iou", "roc_auc", "balanced_accuracy" if target.balanced else "accuracy")
    return 1 - next(metrics[name] for name in preferred if name in metrics)


def format_metrics(metrics: Metrics) -> str:
    return ", ".join(f"{name} {value:{'.1%' if name in _PERCENTAGES else '.4g'}}" for name, value in metrics.items())
