import json
import math

import pytest

BINARY = "id,label\n007,0\nNA,1\n7,1\nd,0\n"
THREE = "id,label\na,sd\nb,flux\nc,real\nd,real\n"


@pytest.fixture
def files(tmp_path):
    def save(submission, solution):
        answers = tmp_path / ("answers.json" if submission.startswith("[") else "answers.csv")
        answers.write_text(submission)
        (tmp_path / "solution.csv").write_text(solution)
        return answers, tmp_path / "solution.csv"

    return save


@pytest.mark.parametrize(
    ("submission", "solution", "metric", "expected"),
    [
        ("id,p\nd,0.6\n7,0.4\nNA,0.9\n007,0.1\n", BINARY, "auto", 0.75),
        ("id,p\nd,6\n7,-4\nNA,90\n007,-10\n", BINARY, "auc", 0.75),
        ("id,real,fake,sure,note\na,.5,.5,1,x\nb,.5,.5,1,y\n", "id,label\na,real\nb,fake\n", "log_loss", math.log(2)),
        ("id;p\nd;0,6\n7;0,4\nNA;0,9\n007;0,1\n", BINARY, "accuracy", 0.5),
        ("id,p\nd,0.5\n7,0.5\nNA,0.5\n007,0.5\n", BINARY, "log_loss", math.log(2)),
        ("id,label\nd,REAL\n7,REAL\nNA,FAKE\n007,REAL\n", BINARY, "f1", 2 / 3),
        ("id,label\na,sd\nb,sd\nc,Real\nd,glide\n", THREE, "auto", 0.5),
        ("id,real,flux,sd\na,0,0,1\nb,.2,.7,.1\nc,.9,0,.1\nd,.1,.1,.8\n", THREE, "balanced_accuracy", 2.5 / 3),
        ("id,pred\na,0.1\nb,0.9\n", "id,label,label_str\na,1,real\nb,0,fake\n", "auc", 1),
        ("id,pred\na,0.1\nb,0.9\n", "id,is_real\na,1\nb,0\n", "auc", 1),
        ("id,pred\na,0.0\nb,1.0\n", "id,is_real\na,1\nb,0\n", "auc", 1),
        ("id,is_real\na,0.8\nb,0.3\n", "id,label\na,real\nb,fake\n", "auc", 1),
        ("id,label\na,sdxl\nb,sdxl\n", "id,label\na,sdxl\nb,leonardo_ai\n", "auto", 0.5),
        ("id,pred\na,0.9\nb,0.3\nc,0.1\nd,0.4\n", THREE, "auto", 0.75),
        (
            '[{"image_path": "a", "pred": 0.1}, {"image_path": "b", "pred": 0.9},'
            ' {"image_path": "c", "pred": 0.5}, {"image_path": "d", "pred": 0.5}]',
            "image_path,label,condition\na,0,clean\nb,1,clean\nc,0,blur\nd,1,blur\n",
            "auto",
            0.75,
        ),
    ],
)
def test_score_gives_the_organisers_number(cli, files, submission, solution, metric, expected):
    printed = cli("score", *files(submission, solution), "--metric", metric).out
    assert json.loads(printed)["final_score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("submission", "cause"),
    [
        ("id,p\nd,0.6\n7,0.4\nNA,0.9\n", "lacks 1 of the rows"),
        ("id,p\nd,0.6\nd,0.6\n7,0.4\nNA,0.9\n007,0.1\n", "repeats 'd'"),
        ("id,p\nd,0.6\ne,0.6\n7,0.4\nNA,0.9\n007,0.1\n", "'e'"),
        ("id,p\nd,nan\n7,0.4\nNA,0.9\n007,0.1\n", "line 2: 'nan'"),
        ("id,p\nd,\n7,0.4\nNA,0.9\n007,0.1\n", "line 2: 'p' is empty"),
        ("[1, 2]", "list of records"),
    ],
)
def test_score_refuses_what_organisers_would(refused, files, submission, cause):
    assert refused("score", *files(submission, BINARY), saying=["answers", cause])


def test_a_submission_is_never_its_own_solution(refused, draw, tmp_path):
    draw(tmp_path / "1.png", 0), draw(tmp_path / "2.png", 1)
    (tmp_path / "out.csv").write_text("image_path,label\n1.png,ai\n2.png,real\n")
    assert refused("score", tmp_path / "out.csv", tmp_path, saying=["would be read as its labels"])
