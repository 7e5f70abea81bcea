import shutil

import pytest


@pytest.fixture
def train(refused, tiny, tmp_path):
    """Expect a refusal that leaves no run behind."""

    def attempt(data, *flags, saying):
        refused("train", data, "--run", tmp_path / "run", "--recipe", tiny, *flags, saying=saying)
        return not (tmp_path / "run").exists()

    return attempt


@pytest.fixture
def data(detection, tmp_path):
    return shutil.copytree(detection / "train", tmp_path / "data")


def test_no_images(train, tmp_path):
    (tmp_path / "empty").mkdir()
    assert train(tmp_path / "empty", saying=["empty", "holds no images"])
    assert train(tmp_path / "absent", saying=["absent", "does not exist"])


def test_one_class(train, data):
    shutil.rmtree(data / "FAKE")
    assert train(data, saying=[data, "only one class"])


def test_a_class_smaller_than_k(train, data):
    assert train(data, "--folds", 31, saying=[data, "has 30 images", "31 folds"])


def test_unreadable_and_missing_images(train, data):
    (data / "REAL/broken.png").write_text("not pixels")
    assert train(data, saying=["broken.png", "not an image"])
    (data / "labels.csv").write_text("path,label\nREAL/R (0).png,real\nFAKE/gone.png,fake\n")
    assert train(data, saying=["gone.png", "No such file"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--backbone", "resnet19"], ["unknown backbone 'resnet19'", "resnet18"]),
        (["--backbone", "resnet18.nope"], ["unknown weights", "resnet18.a1_in1k"]),
        (["--set", "epoch=3"], ["unknown recipe key 'epoch'", "'epochs'"]),
        (["--set", "members.vit.epochs=0"], ["members.vit.epochs", "greater than 0"]),
        (["--set", "simulator.operations=['jpg']"], ["unknown operation 'jpg'"]),
        (["--set", "metric=rmse"], ["unknown metric 'rmse'"]),
        (["--set", "members.vti.epochs=3"], ["no member 'vti'"]),
        (["--set", "epochs"], ["key=value"]),
        (["--recipe", "quik"], ["no recipe 'quik'", "quick"]),
        (["--group", "prompt"], ["--group prompt"]),
        (["--fold", 3], ["folds 0 to 2"]),
        (["--device", "cuda:99"], ["'cuda:99' is not available"]),
    ],
)
def test_wrong_settings(train, detection, flags, words):
    assert train(detection, *flags, saying=words)


def test_weights_that_cannot_be_downloaded_are_never_replaced_by_random_ones(train, detection, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert train(detection, "--set", "pretrained=true", saying=["cannot get the pretrained weights of test_"])


def test_a_non_finite_loss_saves_no_fold_and_can_be_put_right(cli, refused, detection, tiny, tmp_path):
    command = "train", detection, "--run", tmp_path, "--recipe", tiny, "--backbone", "vit"
    refused(*command, "--set", "lr=1e30", saying=["vit fold 0", "not finite"])
    assert not list(tmp_path.glob("members/*/fold*"))
    cli(*command, "--set", "lr=1e-4")
    assert len(list(tmp_path.glob("members/vit/fold*"))) == 3


def test_nothing_runs_before_training(cli, refused, detection, tiny, tmp_path):
    later = [["tune"], ["report"], ["evaluate", detection], ["infer", detection, "--output", tmp_path / "o.json"]]
    for command in later:
        assert refused(*command, "--run", tmp_path / "run", saying=["holds no run", "train first"])
    cli("train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "convnext", "--fold", 0)
    for command in later:
        assert refused(*command, "--run", tmp_path / "run", saying=["convnext 1", "train first"])


def test_an_output_is_replaced_only_with_force(cli, refused, detection, detection_run, tmp_path):
    (output := tmp_path / "out.json").write_text("mine")
    infer = "infer", detection / "test", "--run", detection_run, "--output", output
    refused(*infer, saying=[output, "--force"])
    refused(
        "run", detection, "--run", detection_run, "--test", detection / "test", "--output", output, saying=["--force"]
    )
    assert output.read_text() == "mine"
    cli(*infer, "--force")
    assert output.read_text().startswith("[")


def test_inference_names_every_unreadable_image_and_writes_nothing(refused, data, detection_run, tmp_path):
    for name in ("FAKE/bad.png", "REAL/worse.jpg"):
        (data / name).touch()
    refused("infer", data, "--run", detection_run, "--output", tmp_path / "o.json", saying=["bad.png", "worse.jpg"])
    assert not (tmp_path / "o.json").exists()


def test_run_finds_a_wrong_sample_before_it_trains(refused, detection, tiny, tmp_path):
    (sample := tmp_path / "sample.csv").write_text("id,label\nnowhere.png,0\n")
    flags = "--recipe", tiny, "--test", detection / "test", "--like", sample
    refused("run", detection, "--run", tmp_path / "run", *flags, saying=["nowhere.png"])
    refused("run", detection, "--run", tmp_path / "run", *flags, "--output", sample / "o.csv", saying=["cannot write"])
    assert not (tmp_path / "run").exists()


def test_wrong_usage_exits_with_two(cli, detection, tmp_path):
    assert "--test" in cli("run", detection, "--run", tmp_path, "--like", "sample.csv", status=2).err


def test_a_run_folder_among_the_classes(refused, data, tiny):
    assert refused("train", data, "--run", data / "run", "--recipe", tiny, saying=["read as data"])
