"""Scores of predictions, and of the baseline that ignores the input."""

import numpy as np

from polytoken.datasets.targets import Target

Metrics = dict[str, float]


def score(target: Target, truth: np.ndarray, predicted: np.ndarray) -> Metrics:
    """`truth` is [n] with no blanks; `predicted` is [n] values or [n, classes] probabilities."""
    if target.classes is None:
        errors = predicted - truth
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
    metrics = {"accuracy": float(np.mean(predicted.argmax(1) == truth))}
    if len(target.classes) == 2 and len(set(truth == 1)) == 2:
        from sklearn.metrics import roc_auc_score

        metrics["roc_auc"] = float(roc_auc_score(truth == 1, predicted[:, 1]))
    return metrics


def baseline(target: Target, train: np.ndarray, count: int) -> np.ndarray:
    """Predict the training mean, or the training frequency of each class, `count` times."""
    if target.classes is None:
        return np.full(count, target.mean)
    frequencies = np.bincount(train.astype(int), minlength=target.outputs) / len(train)
    return np.broadcast_to(frequencies, (count, target.outputs))


def shortfall(target: Target, metrics: Metrics) -> float:
    """Return one number, lower for a better model and of like size for any target."""
    if target.classes is None:
        return metrics["rmse"] / target.spread
    return 1 - metrics.get("roc_auc", metrics["accuracy"])


def format_metrics(metrics: Metrics) -> str:
    return ", ".join(
        f"{name} {value:.1%}" if name == "accuracy" else f"{name} {value:.4g}" for name, value in metrics.items()
    )
