import numpy as np
import pytest
import torch

from ensemble.vote import Calibration, Vote

PROBABILITIES = np.array([[0.9, 0.1], [0.7, 0.3], [0.45, 0.55], [0.1, 0.9]])


@pytest.mark.parametrize("on", ["probabilities", "logits"])
def test_tensors_take_the_same_path_as_arrays(on):
    rng = np.random.default_rng(0)
    vote = Vote(
        weights=[0.7, 0, 0.3],
        temperatures=[0.5, 1, 2],
        corrections=(np.eye(4) + 0.1 * rng.normal(size=(3, 4, 4))).tolist(),
        prior=[0.1, 0.2, 0.3, 0.4],
        on=on,
        sharpness=1.5,
        shift=[0.1, 0, 0.2, 0],
        thresholds=[0.25] * 4,
    )
    logits = 10 * rng.normal(size=(3, 50, 4))
    logits[1] = np.nan  # it has no weight
    assert vote.combine(torch.from_numpy(logits)).numpy() == pytest.approx(vote.combine(logits), rel=1e-9)


def test_thresholds_are_those_of_the_last_scale_unless_one_is_given():
    vote = Vote.untuned(1, 2)
    blended = vote.updated(blend=Vote.untuned(2, 2).updated(thresholds=[0.8, 0.2]))
    calibration = Calibration(sharpness=1, shift=[0, 0], thresholds=[0.4, 0.6], named_thresholds={})
    votes = vote, blended, vote.updated(calibration=calibration), blended.updated(ai_above=0.95)
    assert [each.answer(PROBABILITIES).decisions.sum() for each in votes] == [2, 3, 1, 0]


def test_an_unsure_image_is_called_unknown():
    assert Vote.untuned(1, 2).updated(unknown_below=0.6).answer(PROBABILITIES).decisions.tolist() == [0, 0, 2, 1]
