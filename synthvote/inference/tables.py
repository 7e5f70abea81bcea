"""A vote's answers in the user's own labels."""

import numpy as np
import pandas as pd

from ensemble.vote import Answers
from folds.classes import Classes
from submissions.form import UNKNOWN, chance_of


def labels_of(decisions: np.ndarray, classes: Classes) -> list[str]:
    return np.array([*classes.labels, UNKNOWN])[decisions].tolist()


def answer_table(paths: list[str], answers: Answers, classes: Classes) -> pd.DataFrame:
    table = pd.DataFrame({"image_path": paths, "label": labels_of(answers.decisions, classes)})
    if classes.real:
        table["pred"] = chance_of(classes.ai, answers.probabilities)
    return table.join(pd.DataFrame(answers.probabilities, columns=classes.labels).add_prefix("p_"))
