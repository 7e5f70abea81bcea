"""The metric that a name stands for in a given task."""

from folds.classes import Classes
from submissions.metrics import Metric, Views, find_metric


def task_metric(name: str, classes: Classes, views: Views = "degraded") -> Metric:
    """`auto` is robust AUC in detection, and accuracy in attribution, even between two generators."""
    if name.lower() == "auto":
        name = "robust_auc" if classes.detection else "accuracy"
    return find_metric(name, views=views)
