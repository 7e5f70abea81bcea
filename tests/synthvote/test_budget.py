"""Budgets on a make-believe machine: members really train, but the clock moves only by what they are said to cost."""

import errno
import json
import math
import re
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

from ensemble.tuning import OutOfFold
from models.costs import Costs
from models.timing import Speed
from submissions.metrics import find_metric
from synthvote.budget.clock import read_duration
from synthvote.budget.upgrades import Market
from synthvote.run_folder import RunFolder
from synthvote.training.member import MemberTraining
from synthvote.voting.scores import voters_by_fold

RECIPE = """
folds = 2
trials = 2
validation_views = 3
validate_flips = false
pretrained = false
correlations = false
epochs = 2
batch_size = 16
scale = 4
max_size = 64

[members.convnext]
backbone = "test_convnext"

[members.vit]
backbone = "test_vit"
depth = 2

[members.efficientnet]
backbone = "test_efficientnet"

[upgrades.sharp]
after = "convnext"
max_size = 96

[upgrades.tuned]
after = "sharp"
trainable = 1
"""
FAMILIES = ["convnext", "vit", "efficientnet"]
SECONDS_AT_64 = {"test_convnext": 0.2, "test_vit": 0.4, "test_efficientnet": 0.1, "test_resnet": 0.1}


def speed_of(settings):
    return Speed(SECONDS_AT_64[settings.backbone] * (settings.size / 64) ** 2, features=100)


@dataclass
class Machine:
    now: float = 0
    slowdown: dict = field(default_factory=dict)
    dies_at: str = ""
    dies_of: type = KeyboardInterrupt
    trained: list = field(default_factory=list)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "home"))  # stored features would take no time
    machine, train_member = Machine(), MemberTraining.train

    def time(costs, name, settings):
        costs.speeds[name, settings.backbone][settings.size] = speed_of(settings)

    def train(training, *rest, **options):
        member = training.member
        if member.name == machine.dies_at:
            raise machine.dies_of("it failed")
        time(costs := Costs(training.data, member.device, 0), member.name, member.settings)
        machine.now += costs.seconds(member.name, member.settings) * machine.slowdown.get(member.name, 1)
        train_member(training, *rest, **options)
        machine.trained.append(member.name)

    monkeypatch.setattr(Costs, "time", time)
    monkeypatch.setattr(MemberTraining, "train", train)
    monkeypatch.setattr("synthvote.budget.clock.monotonic", lambda: machine.now)
    return machine


@pytest.fixture
def command(detection, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return "run", detection, "--run", tmp_path / "run", "--recipe", tmp_path / "recipe.toml"


def saved(tmp_path, name="run.json"):
    return json.loads((tmp_path / "run" / name).read_text())


@pytest.mark.parametrize("seconds", [60, 150, 400, 500])
def test_a_budget_is_kept_and_used_and_every_family_votes(cli, command, machine, tmp_path, seconds):
    printed = cli(*command, "--budget", f"{seconds}s").out
    assert 0.8 * seconds < machine.now <= seconds
    assert set(FAMILIES) <= set(saved(tmp_path, "ensemble.json")["members"]) == set(machine.trained)
    planned = saved(tmp_path)["budget"]["planned"]
    assert machine.trained[:3] == sorted(FAMILIES, key=planned.get)
    assert printed.index("Plan (") < printed.index("fold 0")
    assert machine.trained[3:] == (["sharp", "tuned"][: len(machine.trained) - 3])
    assert ("sharp" in planned) == (seconds == 500)


def test_too_small_a_budget_is_refused_with_one_that_will_do(cli, command, machine, tmp_path):
    refusal = cli(*command, "--budget", "5s", status=1)
    assert not machine.trained and not (tmp_path / "run").exists()
    least = re.search(r"least that would do is --budget (\w+)", refusal.err)[1]
    cli(*command, "--budget", least)
    assert 0.5 * read_duration(least) < machine.now <= read_duration(least)


def test_a_key_that_the_user_set_is_never_cut(cli, command, machine, tmp_path):
    cli(*command, "--budget", "160s", "--set", "members.vit.size=64", "--set", "train_views=1")
    members = saved(tmp_path)["recipe"]["members"]
    assert members["vit"]["size"] == 64 and {member["train_views"] for member in members.values()} == {1}
    assert members["convnext"]["size"] < 64


@pytest.mark.parametrize(
    ("seconds", "own_choice", "backbone"),
    [(85, [], "test_resnet"), (400, [], "test_vit"), (85, ["--set", "members.vit.backbone=test_vit"], "test_vit")],
)
def test_a_tight_budget_takes_the_smaller_backbone_at_a_useful_size(
    cli, command, machine, tmp_path, seconds, own_choice, backbone
):
    (tmp_path / "recipe.toml").write_text(RECIPE.replace("depth = 2", 'depth = 2\nsmaller_backbone = "test_resnet"'))
    cli(*command, "--budget", f"{seconds}s", *own_choice)
    vit = saved(tmp_path)["recipe"]["members"]["vit"]
    assert vit["backbone"] == backbone and (own_choice or vit["size"] >= 48)
    assert "already trained" in cli(*command, *own_choice).out


def test_an_upgrade_that_would_repeat_its_parent_is_not_bought(cli, command, machine):
    cli(*command, "--budget", "1h", "--set", "size=32")
    assert sorted(machine.trained) == sorted(FAMILIES)


def test_a_slow_machine_gets_a_leaner_plan(cli, command, machine):
    machine.slowdown = dict.fromkeys(FAMILIES, 1.6)
    assert "Slower than timed" in cli(*command, "--budget", "200s").out
    assert machine.now <= 220


def test_an_upgrade_that_runs_late_is_given_up(cli, command, machine, tmp_path):
    machine.slowdown = {"sharp": 100}
    assert "sharp is given up" in cli(*command, "--budget", "1000s").out
    assert list(saved(tmp_path)["recipe"]["members"]) == saved(tmp_path, "ensemble.json")["members"] == FAMILIES
    assert not (tmp_path / "run/members/sharp").exists()


@pytest.mark.parametrize(("seconds", "dies_at"), [(150, "efficientnet"), (150, "vit"), (1500, "sharp")])
@pytest.mark.parametrize("budget_again", [True, False])
def test_a_resumed_run_follows_the_saved_plan(
    cli, command, machine, tmp_path, monkeypatch, seconds, dies_at, budget_again
):
    machine.dies_at = dies_at
    cli(*command, "--budget", f"{seconds}s", status=130)
    before, machine.dies_at = saved(tmp_path)["recipe"]["members"], ""
    for backbone, cost in SECONDS_AT_64.items():
        monkeypatch.setitem(SECONDS_AT_64, backbone, cost / 2)
    cli(*command, *["--budget", f"{seconds}s"] * budget_again)
    after = saved(tmp_path)["recipe"]["members"]
    assert {name: after[name] for name in before} == before
    assert saved(tmp_path, "ensemble.json")["members"] == list(after)
    assert len(set(machine.trained)) == len(machine.trained)
    assert machine.now <= seconds


@pytest.mark.parametrize("setback", [torch.OutOfMemoryError, OSError, ValueError])
def test_an_upgrade_that_cannot_be_trained_costs_no_vote_even_on_resuming(cli, command, machine, tmp_path, setback):
    machine.dies_at = "sharp"
    cli(*command, "--budget", "1000s", status=130)
    machine.dies_of = setback
    assert "sharp is given up" in cli(*command, "--budget", "1200s").out
    assert saved(tmp_path, "ensemble.json")["members"] == FAMILIES


def break_fold(monkeypatch, member, fold, harm):
    """Once, at the start of that fold."""
    train, harms = MemberTraining._fit, [harm]

    def broken(training, number):
        if (training.member.name, number) == (member, fold) and harms:
            harms.pop()()
        return train(training, number)

    monkeypatch.setattr(MemberTraining, "_fit", broken)


@pytest.mark.parametrize(
    "setback",
    [OSError(errno.ENOSPC, "No space left on device"), torch.OutOfMemoryError("out of memory"), None],
    ids=["disk", "memory", "time"],
)
def test_an_upgrade_keeps_its_finished_folds_and_the_same_command_goes_on(
    cli, command, machine, tmp_path, monkeypatch, setback
):
    def harm():
        machine.now += 2000  # so no time is left for the second try either
        if setback:
            raise setback

    break_fold(monkeypatch, "sharp", 1, harm)
    assert "sharp is set aside" in cli(*command, "--budget", "1000s").out
    assert saved(tmp_path, "ensemble.json")["members"] == FAMILIES
    earned = saved(tmp_path)["budget"]["earned"]
    printed = cli(*command, "--budget", "1000s").out
    assert re.findall(r"(\w+ fold \d): accuracy", printed) == ["sharp fold 1"]
    assert saved(tmp_path, "ensemble.json")["members"] == [*FAMILIES, "sharp"]
    assert saved(tmp_path)["budget"]["earned"] == earned == {"0": ["sharp"], "1": ["sharp"]}


def test_damaged_folds_are_trained_again_though_the_budget_is_spent(cli, command, machine, tmp_path):
    cli(*command, "--budget", "500s")
    for name in ("vit", "sharp"):
        (tmp_path / "run/members" / name / "fold1/model.safetensors").unlink()
    printed = cli(*command, "--budget", "500s").out
    assert re.findall(r"(\w+ fold \d): accuracy", printed) == ["vit fold 1", "sharp fold 1"]


@pytest.mark.parametrize("prefix", ["", "ann_"])
def test_a_merged_upgrade_votes_only_on_the_folds_that_earned_it(cli, command, machine, tmp_path, prefix):
    cli(*command, "--budget", "500s")
    record, mine = saved(tmp_path), tmp_path / "mine"
    record["budget"]["earned"] = {"0": [], "1": ["sharp"]}
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    cli("train", command[1], "--run", mine, *command[4:], "--backbone", "test_resnet")
    for _ in range(2):
        cli("merge", tmp_path / "run", "--run", mine, "--prefix", prefix)
        cli("train", command[1], "--run", mine, "--backbone", "test_resnet")
        voters = voters_by_fold(RunFolder(mine).record(), ["test_resnet", f"{prefix}vit", f"{prefix}sharp"])
        assert voters == [[True, True, False], [True, True, True]]


def test_a_submission_that_a_larger_budget_would_replace_is_refused_first(cli, refused, command, machine, detection):
    cli(*command, "--budget", "150s", "--test", detection / "test")
    assert "up to date" in cli(*command, "--budget", "150s", "--test", detection / "test").out
    assert refused(*command, "--budget", "1h", "--test", detection / "test", saying=["--force"])
    assert len(machine.trained) == 3


def test_keys_for_one_backbone_do_not_reach_the_upgrades(cli, command, machine, tmp_path):
    cli("train", *command[1:], "--backbone", "test_resnet", "--set", "size=40", "--fold", 0)
    assert saved(tmp_path)["recipe"]["upgrades"]["sharp"] == {"after": "convnext", "max_size": 96}


def test_a_spent_budget_buys_nothing_and_a_larger_one_buys_more(cli, command, machine):
    cli(*command, "--budget", "150s")
    assert "is spent" in cli(*command, "--budget", "2.5 min").out
    assert len(machine.trained) == 3
    cli(*command, "--budget", "400s")
    assert machine.trained[3] == "sharp" and machine.now <= 400


def test_a_fold_that_alone_chose_an_upgrade_is_scored_without_it(cli, command, machine, tmp_path):
    cli(*command, "--budget", "600s", "--metric", "log_loss")
    record = saved(tmp_path)
    assert all("sharp" in earned for earned in record["budget"]["earned"].values())
    record["budget"]["earned"] = {}
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    cli("tune", "--run", tmp_path / "run")
    barred = saved(tmp_path, "score.json")
    for name in record["budget"]["bought"]:
        (tmp_path / "run/members" / name).rename(tmp_path / name)
    cli("tune", "--run", tmp_path / "run")
    assert barred["final_score"] == pytest.approx(saved(tmp_path, "score.json")["final_score"], rel=1e-3)
    assert barred["members"]["sharp"]["weight"] > 0


def market_of(skills_by_fold, seconds=(1, 1), cost=lambda name: 1):
    rng = np.random.default_rng(0)
    truth, fold = rng.integers(2, size=900), np.arange(900) % 3
    logits = rng.normal(size=(2, 900, 2)) + np.array(skills_by_fold)[:, fold, None] * np.eye(2)[truth]
    rows = OutOfFold(logits, truth, np.ones(900, int), np.arange(900), fold)
    parents = {"a+": "a", "a++": "a+", "b+": "b"}
    return Market(rows, find_metric("auc"), dict(zip("ab", seconds, strict=True)), parents, cost)


def test_time_goes_where_out_of_fold_scores_say_that_it_pays():
    assert market_of([[2] * 3, [1] * 3]).choose("ab") == "a+"
    assert market_of([[1] * 3, [2] * 3]).choose("ab") == "b+"
    assert market_of([[2] * 3, [1] * 3], seconds=(1000, 1)).choose("ab") == "a+"
    assert market_of([[2] * 3, [1] * 3], cost={"a+": 1000, "b+": 1}.get).choose("ab") == "b+"
    assert market_of([[2] * 3, [1] * 3], cost=lambda name: math.inf).choose("ab") is None


def test_a_choice_can_be_made_without_a_folds_rows():
    market = market_of([[4, 1, 1], [0, 1.5, 1.5]])
    assert [market.choose("ab", fold) for fold in (None, 0, 1)] == ["a+", "b+", "a+"]


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("20M", 1200), ("1h30m", 5400), ("1.5 hours", 5400)])
def test_durations_are_read_as_people_write_them(text, seconds):
    assert read_duration(text) == seconds


@pytest.mark.parametrize("text", ["20", "", "-5m", "soon", "5ms"])
def test_anything_else_is_wrong_usage(cli, command, text):
    assert "20m" in cli(*command, f"--budget={text}", status=2).err


def test_the_real_machine_is_timed_for_every_kind_of_member(cli, detection, tiny, tmp_path):
    recipe = tmp_path / "kinds.toml"
    recipe.write_text(f'{tiny.read_text()}[members.ridge]\nbackbone = "test_vit"\nepochs = "auto"\nbatch_size = "auto"')
    cli("run", detection, "--run", tmp_path / "run", "--recipe", recipe, "--budget", "10m")
    assert {each["kind"] for each in saved(tmp_path)["recipe"]["members"].values()} == {"ridge", "frozen", "fine_tuned"}
    assert all(seconds > 0 for seconds in saved(tmp_path)["budget"]["planned"].values())
    assert saved(tmp_path, "score.json")["final_score"] > 0.9
