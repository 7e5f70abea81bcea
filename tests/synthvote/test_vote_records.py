"""The typed records against the files that they stand for, and runs with rows that are only trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from synthvote.data.audit import Findings
from synthvote.files import digest
from synthvote.json_files import read_as
from synthvote.run_folder import RunFolder
from synthvote.voting.records import RunScore, RunVote

RELEASED = sorted(Path(__file__).parent.glob("formats/*"))


def read(file):
    return json.loads(file.read_text())


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RELEASED[-1] / "run", tmp_path / "run")


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
@pytest.mark.parametrize(("model", "name"), [(RunVote, "ensemble"), (RunScore, "score"), (Findings, "audit")])
def test_a_released_file_is_written_back_with_the_same_keys_and_values(folder, model, name):
    file = folder / f"run/{name}.json"
    assert read_as(model, file).as_json() == {k: v for k, v in read(file).items() if k != "new_generator_resembles"}


def test_the_score_says_how_far_optuna_moved_the_weights(cli, run):
    printed = cli("tune", "--run", run, "--metric", "log_loss").out
    score = read(run / "score.json")
    step = score["optuna"]
    before, proposed = (np.array(list(step[key].values())) for key in ("weights_before", "weights_proposed"))
    weights = np.array([member["weight"] for member in score["members"].values()])
    assert weights == pytest.approx(before + step["share_taken"] * (proposed - before))
    assert step["moved"] == pytest.approx(abs(weights - before).sum() / 2)
    assert f"Optuna moved {step['moved']:.1%} of the weight" in printed


def test_a_score_that_lacks_an_entry_is_tuned_again(cli, run):
    score = read(run / "score.json")
    del score["members"]
    (run / "score.json").write_text(json.dumps(score))
    assert "was tuned, and saved" in cli("report", "--run", run).out


def test_rows_that_are_only_trained_on_are_not_scored_or_asked_of_a_guest(cli, run, tmp_path):
    table = RunFolder(run).folds()
    extra = table.iloc[[0, -1]].assign(
        id=["x", "y"], path=["x.png", "y.png"], digest=["x", "y"], fold=-1, second_fold=-1, role="extra"
    )
    pd.concat([table, extra]).to_csv(run / "folds.csv", index=False)
    record = read(run / "run.json") | {"folds_digest": digest((run / "folds.csv").read_bytes())}
    (run / "run.json").write_text(json.dumps(record))
    guest = tmp_path / "guest.csv"
    pd.DataFrame({"id": table["id"], "pred": np.linspace(0.1, 0.9, len(table))}).to_csv(guest, index=False)
    cli("add", "ann", "--run", run, "--oof", guest, "--test", guest)
    cli("report", "--run", run)
    score = read(run / "score.json")
    assert score["conditions"]["clean"]["rows"] == len(table) and {"with_guests", "unseen"} <= score.keys()
    assert f"On the {len(table)} distinct images" in cli("compare", run, run).out
