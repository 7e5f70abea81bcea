"""Test images from sources that the training set lacks: the forecast, and what the user can add."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import synthvote
from synthvote.run_folder import RunFolder

RECIPE = """
folds = 3
trials = 4
validation_views = 1
pretrained = false
size = 32
correlations = false
train_views = 0
validate_flips = false
[members.convnext]
backbone = "test_convnext"
depth = 2
"""


def write_source(folder, source, is_ai, count, stripes=1.0, first=0):
    """Each source has a colour of its own. AI images have stripes, which go down if `stripes` is below 0."""
    folder.mkdir(parents=True, exist_ok=True)
    colour = np.random.default_rng(source).uniform(60, 190, 3)
    for number in range(first, first + count):
        rng = np.random.default_rng([source, int(is_ai), number])
        waves = np.tile(np.cos(np.arange(32) * np.pi / 2), (32, 1))
        pattern = is_ai * abs(stripes) * rng.uniform(0, 14) * (waves if stripes > 0 else waves.T)
        pixels = colour + rng.normal(0, 12, (32, 32, 3)) + pattern[..., None]
        name = rng.bytes(6).hex()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{name}.png")


def write_set(root, source, count=30, **options):
    for name in ("real", "ai"):
        write_source(root / name, source, name == "ai", count, **options)
    return root


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    root = tmp_path_factory.mktemp("field")
    for source in range(12):
        is_ai = source % 2 == 1
        write_source(root / "named" / ("ai" if is_ai else "real") / f"source{source}", source, is_ai, 20)
        write_source(root / "unnamed" / ("ai" if is_ai else "real"), source, is_ai, 20)
        write_source(root / "alike" / ("ai" if is_ai else "real"), source, is_ai, 6, first=100)
    write_set(root / "new", 50, stripes=2)
    write_set(root / "blind", 51, stripes=0)
    write_set(root / "turned", 52, stripes=-2)
    write_set(root / "labelled", 52, count=12, stripes=-2, first=100)
    (root / "recipe.toml").write_text(RECIPE)
    return root


@pytest.fixture
def run(cli, field, tmp_path):
    def call(data, *flags, name="run", **options):
        arguments = "run", field / data, "--run", tmp_path / name, "--recipe", field / "recipe.toml", *flags
        return cli(*arguments, **options), RunFolder(tmp_path / name)

    return call


def read(file):
    return json.loads(file.read_text())


def auc(cli, submission, images):
    return json.loads(cli("score", submission, images, "--metric", "auc").out)["final_score"]


@pytest.mark.parametrize("data", ["named", "unnamed"])
def test_new_sources_are_seen_left_out_and_forecast(run, field, data):
    outcome, folder = run(data, "--test", field / "new")
    score, table = read(folder.score_file), folder.folds()
    assert read(folder.survey_file)["differs"] and score["tuned_for"] == "new_sources"
    assert (table.groupby(["label", "source"])["second_fold"].nunique() == 1).all()
    assert (table.groupby("second_fold")["label"].nunique() == 2).all()
    assert table["source"].str.startswith("cluster" if data == "unnamed" else "source").all()
    expected = score["expected"]
    assert expected["metric"] == "auc" and "left-out sources" in expected["basis"]
    assert expected["interval"][0] < expected["score"] < expected["interval"][1]
    assert outcome.out.splitlines()[-1].startswith(f"expected {expected['score']:.4f}")
    assert f'class="score">{expected["score"]:.4f}<' in (folder.path / "report.html").read_text()


def test_the_forecast_follows_the_test_images_of_a_finished_run(cli, run, field):
    _, folder = run("named")
    before = read(folder.score_file)
    assert before["tuned_for"] == "training" and "no test images" in before["expected"]["basis"]
    assert before["expected"]["score"] == pytest.approx(before["conditions"]["clean"]["auc"])
    forecasts = {}
    for name in ("new", "blind", "alike"):
        run("named", "--test", field / name, "--force")
        forecasts[name] = read(folder.score_file)
        assert folder.history("convnext", 0).tuned_for == ("training" if name == "alike" else "new_sources")
        cli("tune", "--run", folder.path, "--fpr", 0.05)
        assert read(folder.score_file)["expected"] == forecasts[name]["expected"]
    assert forecasts["blind"]["expected"]["score"] < forecasts["new"]["expected"]["score"] < before["expected"]["score"]
    assert forecasts["alike"]["final_score"] == before["final_score"]
    assert forecasts["alike"]["expected"]["interval"] == before["expected"]["interval"]


def test_a_run_that_left_no_sources_out_promises_nothing(run, field):
    run("unnamed")
    outcome, folder = run("unnamed", "--test", field / "new")
    expected = read(folder.score_file)["expected"]
    assert expected["interval"][0] == 0.5 and "too few sources" in expected["basis"] and "a new one" in outcome.out


def test_validation_images_teach_decide_and_stay_out_of_final_score(cli, run, field):
    _, plain = run("named", "--test", field / "turned", name="plain")
    _, folder = run("named", "--test", field / "turned", "--validation", field / "labelled")
    taught, untaught = (auc(cli, each.path / "submission.json", field / "turned") for each in (folder, plain))
    assert taught > max(0.85, untaught + 0.1)
    score = read(folder.score_file)
    assert score["tuned_for"] == "validation" and "24 validation images" in score["expected"]["basis"]
    assert score["expected"]["score"] == pytest.approx(taught, abs=0.15) and score["conditions"]["clean"]["rows"] == 240
    assert folder.folds()["fold"][:240].equals(plain.folds()["fold"])
    assert "already trained" in run("named")[0].out


def test_a_validation_label_never_reaches_its_own_fold(run, field, tmp_path):
    from dataclasses import replace

    from synthvote.training.request import Request
    from synthvote.training.stage import start_job

    request = Request(field / "named", str(field / "recipe.toml"), validation=field / "labelled")
    job = start_job(RunFolder(tmp_path / "run"), request, lambda plan: None)
    member, data = job.training("convnext").member, job.data

    def logits(data):
        member.__dict__.pop("_heads_by_split", None)
        member.prepare(data, lambda *shape: np.empty(shape, np.float16))
        return member.fit(data, data.splits[0], 0).logits

    flipped = np.where(data.splits[0].scored[0][:, None], 1 - data.targets, data.targets)
    assert logits(replace(data, targets=flipped)) == pytest.approx(logits(data), abs=1e-4)


def test_pairs_of_one_subject_share_a_fold(run, scene, tmp_path):
    for number in range(9):
        for name in ("real", "ai"):
            (tmp_path / "pairs" / name).mkdir(parents=True, exist_ok=True)
            scene([number, name == "ai"], 32, 32).save(tmp_path / "pairs" / name / f"subject{number}.png")
    table = run("named", "--validation", tmp_path / "pairs")[1].folds().query("role == 'test_like'")
    assert (table.groupby(table["id"].str[-12:])["fold"].nunique() == 1).all() and table["fold"].nunique() == 3


def test_bad_validation_sets_are_refused(run, field, tmp_path):
    few = write_set(tmp_path / "few", 60, count=2)
    assert run("named", "--validation", few, status=1)[0].refuses("--validation", "too few")
    shutil.rmtree(few / "real")
    assert run("named", "--validation", few, status=1)[0].refuses(few, "no image of class 'real'")
    for split in ("val", "test"):
        write_set(tmp_path / "download" / split, 61, count=4, first=len(split) * 10)
    assert run("named", "--validation", tmp_path / "download", status=1)[0].refuses("several splits")
    run("named")
    assert run("named", "--validation", field / "labelled", status=1)[0].refuses("other data")


def test_extra_rows_only_train_and_keep_away_from_their_copies(run, field, tmp_path):
    original = sorted((field / "named/ai/source1").iterdir())[0]
    write_source(tmp_path / "more/ai/source3", 3, True, 5, first=200)
    write_source(tmp_path / "more/ai/other", 70, True, 5)
    write_source(tmp_path / "photos/real", 71, False, 5)
    shutil.copy(original, tmp_path / "more/ai/other/copy.png")
    _, folder = run("named", "--extra", tmp_path / "more", "--extra", tmp_path / "photos")
    table = folder.folds()
    extra, [twin] = table[table["role"] == "extra"], table[table["path"].str.endswith(original.name)].to_dict("records")
    is_copy = extra["path"].str.endswith("copy.png")
    assert len(extra) == 16 and (extra["fold"][~is_copy] == -1).all()
    assert extra[is_copy][["fold", "second_fold"]].values.tolist() == [[twin["fold"], twin["second_fold"]]]
    assert table[table["source"] == "source3"]["second_fold"].nunique() == 1
    scored = np.concatenate([folder.out_of_fold("convnext", fold)["row"] for fold in range(3)])
    assert set(scored) == set(range(240))
    plain = run("named", name="plain")[1]
    assert not np.allclose(*(each.out_of_fold("convnext", 0)["logits"] for each in (plain, folder)), atol=1e-3)


@pytest.mark.parametrize(("data", "flags"), [("named", ["--split", "generators"]), ("unnamed", [])])
def test_extra_rows_of_a_left_out_source_are_left_out_with_it(run, field, tmp_path, data, flags):
    write_source(tmp_path / "more/ai/source3", 3, True, 10, first=200)
    table = run(data, "--extra", tmp_path / "more", "--test", field / "new", *flags)[1].folds()
    if flags:
        assert table[table["generator"] == "source3"]["fold"].nunique() == 1
    else:
        assert (table.groupby(["label", "source"])["second_fold"].nunique() == 1).all()
        assert (table["second_fold"] >= 0).all()


def test_a_stray_folder_is_not_half_of_a_classes_sources(run, field, tmp_path):
    write_source(shutil.copytree(field / "unnamed", tmp_path / "data") / "real/misc", 90, False, 2)
    table = run(tmp_path / "data", "--test", field / "new")[1].folds()
    assert table[table["label"] == "real"].groupby("second_fold").size().max() < 80


def test_clusters_keep_a_prompts_images_together(run, field, tmp_path):
    lines = ["path,label,prompt"]
    for name in ("real", "ai"):
        lines += [
            f"{file},{name},p{number}" for number, file in enumerate(sorted((field / "unnamed" / name).iterdir()))
        ]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    table = run(tmp_path / "labels.csv", "--set", "tune_for=new_sources")[1].folds()
    assert (table.groupby("group")["second_fold"].nunique() == 1).all()


def test_an_unreadable_test_set_leaves_the_run_usable(cli, run, field, tmp_path):
    run("named", "--test", field / "new")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/a.png").write_bytes(b"no image")
    outcome, folder = run("named", "--test", tmp_path / "broken", "--on-unreadable", "prior", "--force")
    assert "too few test images" in outcome.out and read(folder.score_file)["tuned_for"] == "new_sources"


def test_members_of_a_run_with_other_clusters_can_be_merged(cli, run, field):
    _, ours = run("unnamed", "--test", field / "new")
    _, theirs = run("unnamed", "--set", "depth=1", name="theirs")
    assert "second folds differ" in cli("merge", theirs.path, "--run", ours.path, "--prefix", "b_").out
    assert "not every member has taken" in cli("tune", "--run", ours.path).out
    cli("run", field / "unnamed", "--run", ours.path)
    assert read(ours.score_file)["unseen"]["members"] == ["convnext", "b_convnext"]


def test_a_guest_is_blended_on_the_validation_images(cli, refused, run, field, tmp_path):
    _, folder = run("named", "--validation", field / "labelled")
    table, rng = folder.folds(), np.random.default_rng(0)
    good = np.where(table["label"] == "ai", 0.9, 0.1)
    table = table.assign(pred=np.where(table["role"] == "validated", good, rng.uniform(0.1, 0.9, len(table))))
    files = "--oof", tmp_path / "oof.csv", "--test", tmp_path / "oof.csv"
    table[["id", "pred"]][:240].to_csv(files[1], index=False)
    refused("add", "ann", "--run", folder.path, *files, saying=["lacks 24 of the run's validation images"])
    table[["id", "pred"]].to_csv(files[1], index=False)
    cli("add", "ann", "--run", folder.path, *files)
    cli("tune", "--run", folder.path)
    score = read(folder.score_file)
    assert score["with_guests"]["members"]["ann"]["score"] < 0.8 and "added predictions" in score["expected"]["basis"]


def test_fold_minus_one_is_trained_on_and_never_validated(run, field, tmp_path):
    files = sorted((field / "unnamed").rglob("*.png"))[::3]
    lines = [f"{file},{file.parent.name},{number % 4 - 1}" for number, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,fold", *lines]))
    _, folder = run(tmp_path / "labels.csv")
    assert folder.folds().groupby("role")["fold"].agg(set).to_dict() == {"extra": {-1}, "validated": {0, 1, 2}}
    assert read(folder.score_file)["conditions"]["clean"]["rows"] == 60


def test_adapting_changes_no_score_and_refuses_reserved_images(cli, run, field, tmp_path):
    _, folder = run("named", "--test", field / "new")
    before, plain = folder.score_file.read_bytes(), read(folder.path / "submission.json")
    outcome, _ = run("named", "--test", field / "new", "--adapt", "--force")
    assert folder.score_file.read_bytes() == before and "folds of left-out sources it gained" in outcome.out
    assert (read(folder.path / "submission.json") != plain) == ("Adapted to" in outcome.out)
    assert "--adapt is not applied" in run("named", "--test", field / "alike", "--adapt", "--force")[0].out
    reserved = write_set(tmp_path / "reserved", 80, count=3)
    cli("reserve", reserved)
    assert run("named", "--test", reserved, "--adapt", "--force", status=1)[0].refuses("evaluation-only")
    assert run("named", "--extra", reserved, name="other", status=1)[0].refuses("evaluation-only")
    cli("reserve", reserved, "--undo")


def test_images_unlike_the_training_set_are_marked(cli, run, field, scene, tmp_path):
    _, folder = run("named")
    test = shutil.copytree(field / "alike", tmp_path / "test")
    Image.fromarray((np.indices((32, 32, 3)).sum(0) // 3 % 2 * 255).astype(np.uint8)).save(test / "odd.png")
    outcome = cli("infer", test, "--run", folder.path, "--output", tmp_path / "out.json", "--explain")
    marked = [row["image_path"] for row in read(tmp_path / "out.json") if row["unlike_training"]]
    assert "odd.png" in marked and len(marked) <= 4 and "odd.png" in outcome.out
    assert next(csv.DictReader(folder.unlikeness_file.open(encoding="utf-8-sig")))["image_path"] == "odd.png"
    cli("export", "--run", folder.path, "--output", tmp_path / "bundle")
    table = synthvote.load(tmp_path / "bundle").predict(test)
    assert table["image_path"][table["unlike_training"]].tolist() == marked
    assert not list((tmp_path / "bundle").rglob("sketches.npz"))
    flags = "--recipe", field / "recipe.toml", "--output", tmp_path / "audit.json"
    cli("audit", field / "named", "--against", test, *flags)
    survey = read(tmp_path / "audit.json")["test"]
    assert survey["least_like"][0]["path"] == "odd.png" and not survey["differs"]


@pytest.mark.parametrize("shares_it", [True, False])
def test_the_audit_says_whether_the_test_set_shares_a_shortcut(cli, field, scene, tmp_path, shares_it):
    for number in range(160):
        part, name = ("train", "test")[number // 80], ("real", "ai")[number % 2]
        width = 48 if name == "real" and (part == "train" or shares_it) else 32
        (tmp_path / part / name).mkdir(parents=True, exist_ok=True)
        scene(number, 32, width).save(tmp_path / part / name / f"{number}.png")
    out = cli("audit", tmp_path / "train", "--against", tmp_path / "test", "--recipe", field / "recipe.toml").out
    assert ("`--keep-shortcuts` may score higher" if shares_it else "do without `--keep-shortcuts`") in out


def test_answers_match_the_given_shares(cli, refused, attribution_run, attribution, tmp_path):
    command = "infer", attribution / "Data/test.csv", "--run", attribution_run, "--output", tmp_path / "out.csv"
    for shares, counts in [("equal", [4, 4, 4]), ("0=6,1=3,Blue=3", [6, 3, 3])]:
        cli(*command, "--shares", shares, "--force")
        labels = [int(row["label"]) for row in csv.DictReader((tmp_path / "out.csv").open())]
        assert np.bincount(labels).tolist() == counts
    for wrong in ("0=1,1=1", "0=1,1=1,2=-1", "half", "0=1,1=1,7=1", "0=1,1=1,2=x"):
        refused(*command, "--force", "--shares", wrong, saying=["0=1,1=1,2=1"])


def test_large_images_get_their_own_recipe_unless_members_are_named(scene, tmp_path):
    from synthvote.training.request import Request, read_inputs

    for number in range(4):
        (folder := tmp_path / "data" / ("real", "ai")[number % 2]).mkdir(parents=True, exist_ok=True)
        scene(number, 256, 256).save(folder / f"{number}.jpg")

    def picked(**options):
        return read_inputs(
            RunFolder(tmp_path / "run"), None, Request(tmp_path / "data", device="cpu", **options)
        ).picked

    assert "siglip2" in picked() and "siglip2" not in picked(recipe="default")
    assert picked(backbones=["vit", "clip-large"]) == ["vit", "clip-large"]
    (tmp_path / "data/real").rename(tmp_path / "data/sdxl")
    (tmp_path / "data/ai").rename(tmp_path / "data/flux")
    assert "siglip2" not in picked()
