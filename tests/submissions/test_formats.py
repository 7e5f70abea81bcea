import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folds.classes import Classes
from folds.manifest import Manifest
from submissions.formats import blank_form

DETECTION = Classes(["REAL", "FAKE"], ["REAL", "FAKE"], [0])
ONE_IS_REAL = Classes(["1", "0"], ["real", "fake"], [0])
GENERATORS = Classes(["0", "1", "2"], ["sd", "flux", "glide"], [])
WITH_REAL = Classes(["flux", "real", "sd"], ["flux", "real", "sd"], [1])
SCORES = {2: np.array([[0.75, 0.25], [0.125, 0.875]]), 3: np.array([[0.5, 0.25, 0.25], [0.125, 0.125, 0.75]])}


@pytest.fixture
def write(tmp_path):
    def submission(classes, values, sample=None, name="out.csv", asked=None, paths=("x/007.png", "x/NA.png")):
        like = tmp_path / f"sample{Path(name).suffix}" if sample else None
        if like:
            like.write_text(sample)
        listing = Manifest(
            Path("images"), pd.DataFrame({"id": paths, "path": paths, "file": [Path("test", path) for path in paths]})
        )
        form = blank_form(Path(name), listing, classes, values, asked, like)
        probabilities = SCORES[len(classes)][form.images]
        return form.fill(probabilities, probabilities.argmax(1))

    return submission


@pytest.mark.parametrize(
    ("classes", "preds"), [(DETECTION, [0.25, 0.875]), (WITH_REAL, [0.75, 0.875]), (GENERATORS, [0, 2])]
)
def test_json_holds_the_chance_of_ai_wherever_a_class_is_real(write, classes, preds):
    assert json.loads(write(classes, "labels", name="out.json")) == [
        {"image_path": "x/007.png", "pred": preds[0]},
        {"image_path": "x/NA.png", "pred": preds[1]},
    ]


@pytest.mark.parametrize(
    ("classes", "values", "sample", "expected"),
    [
        (DETECTION, "labels", None, "image_path,label\nx/007.png,REAL\nx/NA.png,FAKE\n"),
        (DETECTION, "probabilities", None, "image_path,pred\nx/007.png,0.25\nx/NA.png,0.875\n"),
        (GENERATORS, "probabilities", None, "image_path,0,1,2\nx/007.png,0.5,0.25,0.25\nx/NA.png,0.125,0.125,0.75\n"),
        (DETECTION, "labels", "id,label\nNA,0\n007,0\n", "id,label\nNA,1\n007,0\n"),
        (DETECTION, "labels", "id,label\nNA,real\n007,fake\n", "id,label\nNA,fake\n007,real\n"),
        (DETECTION, "labels", "id,label\nNA,real\n007,real\n", "id,label\nNA,fake\n007,real\n"),
        (DETECTION, "probabilities", "Id;P\n NA.png ;0\n", "Id;P\n NA.png ;0.875\n"),
        (DETECTION, "probabilities", ",label,id\n0,0,test\\x\\007.png\n", ",label,id\n0,0.25,test\\x\\007.png\n"),
        (DETECTION, "probabilities", "id,fake,real\n007,0,0\n", "id,fake,real\n007,0.25,0.75\n"),
        (DETECTION, "labels", "name,guess\nNA,fake\n007,fake\n", "name,guess\nNA,fake\n007,real\n"),
        (DETECTION, "probabilities", "id,is_real\n007,0.5\n", "id,is_real\n007,0.75\n"),
        (DETECTION, "probabilities", "id,prob_real\n007,0.5\n", "id,prob_real\n007,0.75\n"),
        (DETECTION, "labels", "id,is_real\nNA,0\n007,0\n", "id,is_real\nNA,0\n007,1\n"),
        (ONE_IS_REAL, "labels", "id,label\nNA,0\n007,0\n", "id,label\nNA,0\n007,1\n"),
        (ONE_IS_REAL, "labels", "id,is_ai\nNA,False\n007,False\n", "id,is_ai\nNA,True\n007,False\n"),
        (GENERATORS, "labels", "ID,TARGET\nNA,0\n007,0\n", "ID,TARGET\nNA,2\n007,0\n"),
        (GENERATORS, "labels", "ID,TARGET\nNA,sd\n007,sd\n", "ID,TARGET\nNA,glide\n007,sd\n"),
        (GENERATORS, "probabilities", "id,glide,sd,flux\n007,0,0,0\n", "id,glide,sd,flux\n007,0.25,0.5,0.25\n"),
    ],
)
def test_csv_follows_the_sample(write, classes, values, sample, expected):
    assert write(classes, values, sample) == expected


@pytest.mark.parametrize(
    ("classes", "sample", "cause"),
    [
        (DETECTION, "id,label\n007,0\n7,0\n", "lacks 1 of the ids.*'7'"),
        (DETECTION, "id,label\n007,0\n007,0\n", "repeats '007'"),
        (DETECTION, "id,label\n007,0\n007.png,0\n", "both stand for one row"),
        (DETECTION, "id,label\ntrain/x/007.png,0\n", "lacks 1 of the ids"),
        (DETECTION, "id,p\n007,0.5\n", "shows probabilities.*--values"),
        (DETECTION, "id\n007\n", "no column for answers"),
        (WITH_REAL, "id,label\n007,0\n", "spells labels like '0'"),
    ],
)
def test_a_sample_that_cannot_be_filled_is_refused(write, classes, sample, cause):
    with pytest.raises(ValueError, match=cause):
        write(classes, "labels", sample)


def test_a_json_samples_numeric_ids_stay_numbers(write):
    text = write(DETECTION, "labels", '[{"id": 2, "p": 0}]', "out.json", paths=("1.png", "2.png"))
    assert json.loads(text) == [{"id": 2, "p": 0.875}]


def test_an_id_that_fits_two_images_is_refused(write):
    with pytest.raises(ValueError, match=r"could be any of a/1\.png, b/1\.png"):
        write(DETECTION, "labels", "id,label\n1,0\n", paths=("a/1.png", "b/1.png"))


@pytest.mark.parametrize(
    ("probabilities", "cause"), [([[0.5, 0.5], [np.nan, np.nan]], "no finite score for b"), ([[1, 0]], "1 predictions")]
)
def test_a_broken_prediction_is_never_written(probabilities, cause):
    listing = Manifest(Path("images"), pd.DataFrame({"id": ["a", "b"], "path": ["a", "b"]}))
    form = blank_form(Path("out.csv"), listing, DETECTION, "labels", None, None)
    with pytest.raises(ValueError, match=cause):
        form.fill(np.array(probabilities), np.zeros(len(probabilities), int))
