import json
import re
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file

import synthvote
from models.members import resolve
from models.settings import MemberSettings
from models.students import students_of
from synthvote.export.limits import Limits, Size
from synthvote.export.meter import Meter
from synthvote.run_folder import RunFolder
from synthvote.weights import load_member

RECIPE = """
folds = 3
trials = 2
validation_views = 1
pretrained = false
size = 32
train_views = 1
correlations = false

[members.convnext]
backbone = "test_convnext"
"""


@pytest.fixture(scope="module")
def _frozen_run(tmp_path_factory, attribution):
    folder = tmp_path_factory.mktemp("limits")
    (folder / "recipe.toml").write_text(RECIPE)
    data = shutil.copytree(attribution, folder / "data")
    synthvote.Run(folder / "run").train(data, folder / "recipe.toml")
    return folder / "run"


@pytest.fixture
def frozen_run(_frozen_run, tmp_path):
    return shutil.copytree(_frozen_run, tmp_path / "run")


def score_of(folder):
    return json.loads((folder / "score.json").read_text())


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def loaded_parameters(bundle):
    members = synthvote.load(bundle).engine.members.values()
    return sum(each.numel() for one in members for part in [one.trunk, *one.tops] for each in part.parameters())


def lose_images(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"root": str(run / "gone")}))


def test_merged_heads_give_the_same_answers_with_fewer_parameters(cli, attribution, frozen_run, tmp_path):
    limit, bundle, images = score_of(frozen_run)["parameters"] - 1, tmp_path / "bundle", attribution / "Data/Test"
    printed = cli("export", "--run", frozen_run, "--output", bundle, "--max-parameters", limit, "--fast").out
    assert "score is the same" in printed and re.search(r"about [\d.]+ ms per image, from file to answer", printed)
    assert loaded_parameters(bundle) == score_of(bundle)["parameters"] <= limit
    assert not load_file(bundle / "members/convnext/fold1/model.safetensors")
    cli("export", "--run", bundle, "--output", again := tmp_path / "again.zip")
    found, wanted = (synthvote.load(each).predict(images).filter(like="p_").to_numpy() for each in (again, frozen_run))
    assert np.log(found) == pytest.approx(np.log(wanted), abs=1e-3)
    assert "ms per image" in cli("infer", images, "--run", bundle, "--fast", "--output", tmp_path / "a.csv").out


def test_a_student_is_the_deepest_cut_that_fits_and_the_run_is_untouched(cli, attribution, frozen_run, tmp_path):
    before, limit = contents(frozen_run), score_of(frozen_run)["parameters"] // 2
    bundle = synthvote.Run(frozen_run).export(tmp_path / "bundle", max_parameters=limit)
    assert contents(frozen_run) == before
    score = score_of(bundle)
    assert list(score["members"]) == ["convnext_student"]
    assert limit / 3 < loaded_parameters(bundle) == score["parameters"] <= limit
    cost = score["reduction"]["cost"]
    assert cost["score"] == pytest.approx(score_of(frozen_run)["final_score"] - score["final_score"])
    assert cost["interval"][0] <= cost["score"] <= cost["interval"][1]
    assert str(tmp_path.parent).encode() not in b"".join(contents(bundle).values())
    sample, answers = attribution / "sample_submission.csv", tmp_path / "answers.csv"
    cli("infer", attribution / "Data/test.csv", "--run", bundle, "--like", sample, "--output", answers)
    assert json.loads(cli("score", answers, attribution / "solution.csv").out)["final_score"] > 0.9


def test_a_refusal_names_a_limit_that_works(cli, frozen_run, tmp_path):
    command = "export", "--run", frozen_run, "--output", tmp_path / "bundle", "--max-parameters"
    outcome = cli(*command, 10, status=1)
    assert outcome.refuses("least that would do") and not (tmp_path / "bundle").exists()
    least = int(outcome.err.split()[-1])
    cli(*command, least - 1, status=1)
    cli(*command, least)
    assert loaded_parameters(tmp_path / "bundle") == least


def test_without_images_members_and_folds_are_dropped(cli, detection_run, tmp_path):
    lose_images(detection_run)
    run = RunFolder(detection_run)
    for name in ("convnext", "vit"):
        shutil.rmtree(run.member_folder(name))
    limit = run.parameters("efficientnet") // 2
    printed = cli("export", "--run", detection_run, "--output", tmp_path / "bundle", "--max-parameters", limit).out
    assert "no student is tried" in printed and "1 of 3" in printed and "averaging the folds" in printed
    [member] = synthvote.load(tmp_path / "bundle").engine.members.values()
    first = load_member(run, run.record(), "efficientnet", member.device).tops[0]
    assert all(a.equal(b) for a, b in zip(member.tops[0].parameters(), first.parameters(), strict=True))
    assert loaded_parameters(tmp_path / "bundle") == score_of(tmp_path / "bundle")["parameters"] <= limit


def test_fewer_members_vote_within_both_limits(cli, detection_run, tmp_path):
    lose_images(detection_run)
    limit, bundle = RunFolder(detection_run).parameters("convnext"), tmp_path / "bundle"
    printed = cli("export", "--run", detection_run, "--output", bundle, "--max-parameters", limit, "--max-ms", 900).out
    score = score_of(bundle)
    assert len(score["members"]) < 3 and loaded_parameters(bundle) == score["parameters"] <= limit
    assert f"It costs {score['reduction']['cost']['score']:.4f}" in printed
    assert 0 < score["reduction"]["milliseconds"] <= 900 and "without reading a file, on this machine" in printed


def test_a_model_that_turns_out_too_slow_loses_its_flips(cli, refused, frozen_run, tmp_path, monkeypatch):
    """The clock is replaced by one for which a pass takes 10 ms, though it was estimated at 6."""

    def measure(meter, run, tuned):
        passes = sum(1 + member["flip"] for member in tuned.record.recipe.members.values())
        return Size(tuned.score.parameters, 10 * passes)

    monkeypatch.setattr(Meter, "measure", measure)
    monkeypatch.setattr(Meter, "_time", lambda meter, part: 6 * (1 + part.settings.flip))
    monkeypatch.setattr(Meter, "_milliseconds_to_prepare", 0)
    command = "export", "--run", frozen_run, "--output", tmp_path / "bundle", "--max-ms"
    refused(*command, 1, saying=["--max-ms 6.7"])
    printed = cli(*command, "15ms").out
    assert "took 20.0 ms per image, so choosing again" in printed and "10.0 ms per image, from file" in printed
    [member] = synthvote.load(tmp_path / "bundle").engine.members.values()
    assert "omits what they add" in printed
    assert not member.flip and not member.settings.last_stage_layers


@pytest.mark.parametrize("text", ["6M", "6m", "6 million", "6e6", "6,000,000", "6000k", "0.006B", 6_000_000, 6e6])
def test_ways_to_write_six_million(text):
    assert Limits.read(text, None).parameters == 6_000_000


def test_bad_requests_are_refused_before_any_work(refused, frozen_run, tmp_path):
    command = "export", "--run", frozen_run, "--output"
    for text in ["0", "abc", "", "-1", "6,5M", "1.5", "nan"]:
        refused(*command, tmp_path / "bundle", "--max-parameters", text, saying=["--max-parameters", "6M"])
    for text in ["0", "inf", "2s"]:
        refused(*command, tmp_path / "bundle", "--max-ms", text, saying=["--max-ms", "milliseconds"])
    refused(*command, tmp_path, "--max-parameters", 10, saying=["exists"])


def test_layers_in_int8_still_count_as_parameters(cli, attribution, tmp_path, monkeypatch):
    monkeypatch.setattr("models.int8.NARROWEST", 1)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    printed = cli("run", attribution, "--run", tmp_path / "run", "--recipe", tmp_path / "recipe.toml").out
    assert "and int8" in printed
    assert score_of(tmp_path / "run")["parameters"] == loaded_parameters(tmp_path / "run")


def test_a_member_with_a_curriculum_can_have_a_student():
    asked = MemberSettings(backbone="test_convnext", pretrained=False, trainable=1, simulator={"curriculum": True})
    students = students_of(resolve(asked, 100, 32, True), 100, True)
    assert students and not any(student.simulator.curriculum or student.trainable for student in students)
