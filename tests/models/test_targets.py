"""What `fit` makes of each sample's target, weight and smoothing."""

import numpy as np
import pytest
import torch

from models.detector import Top
from models.device import choose_device
from models.settings import MemberSettings
from models.training import SURE_LOGIT, Samples, fit

# Four samples, each with a feature of its own, so that a head can give each any answer.
FEATURES = torch.eye(4)
ONE_HOT = [[1, 0], [0, 1], [1, 0], [0, 1]]


def learned(targets, weights=(1, 1, 1, 1), smoothing=(0, 0, 0, 0), features=FEATURES, mixup_alpha=0, **keys):
    """The head's logits for the four samples."""
    keys = {"epochs": 150, "batch_size": 4, "head_lr": 0.1, "head_decay": 0, "loss": "cross_entropy"} | keys
    settings = MemberSettings(backbone="any", **keys)
    top = Top([], 4, 2, settings)
    samples = Samples(
        labels=np.arange(4) % 2,
        targets=np.array(targets, np.float32),
        weights=np.array(weights, float),
        smoothing=np.array(smoothing, float),
        load=lambda epoch, batches: (features[batch][:, None] for batch in batches),
        through_trunk=lambda inputs: (inputs, [inputs]),
    )
    fit(top, samples, settings, choose_device("cpu", "float32"), np.random.default_rng(0), "", mixup_alpha)
    return top.classify(features).detach()


@pytest.mark.parametrize("mixup_alpha", [0, 1])
@pytest.mark.parametrize("loss", ["cross_entropy", "squared"])
def test_a_weight_of_zero_silences_a_sample(loss, mixup_alpha):
    def last_flipped_matters(weight):
        keys = {"weights": [1, 1, 1, weight], "loss": loss, "mixup_alpha": mixup_alpha, "epochs": 5}
        return not torch.equal(learned(ONE_HOT, **keys), learned([*ONE_HOT[:3], [1, 0]], **keys))

    assert last_flipped_matters(1) and not last_flipped_matters(0)


def test_of_two_samples_that_look_alike_the_weightier_has_more_say():
    logits = learned(ONE_HOT, weights=[3, 1, 1, 4], features=FEATURES[[0, 0, 1, 1]])
    assert logits.softmax(1)[:, 0].tolist() == pytest.approx([0.75, 0.75, 0.2, 0.2], abs=0.02)


def test_soft_targets_are_learned():
    soft = np.array([[0.7, 0.3], [0.1, 0.9], [0.5, 0.5], [0.4, 0.6]])
    assert learned(soft).softmax(1).numpy() == pytest.approx(soft, abs=0.02)
    assert learned(soft, loss="squared").numpy() / SURE_LOGIT + 0.5 == pytest.approx(soft, abs=0.02)


def test_each_sample_has_its_own_smoothing():
    logits = learned(ONE_HOT, smoothing=[0.2, 0.2, 0.6, 1])
    assert logits.softmax(1)[:, 0].tolist() == pytest.approx([0.9, 0.1, 0.7, 0.5], abs=0.02)
