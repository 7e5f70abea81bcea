"""Which test a run is tuned for, after a look at the test images if there are any."""

from augment.equalise import Equaliser
from folds.manifest import EXTRA, TEST_LIKE, VALIDATED
from models.device import choose_device
from models.probe import Probe
from synthvote.data.audit import flagged
from synthvote.data.scout import Scout
from synthvote.data.survey import Survey, read_survey
from synthvote.files import digest, file_stamp
from synthvote.machine import feature_store
from synthvote.record import TunedFor
from synthvote.run_folder import RunFolder
from synthvote.tensor_files import tensor_digest
from synthvote.training.request import Inputs, Request
from synthvote.weights import download


def make_probe(inputs: Inputs, request: Request, side: int) -> Probe:
    """From the recipe's first frozen member, if it has one."""
    recipe = inputs.recipe
    member = min(recipe.members.values(), key=lambda one: bool(one.trainable))
    download(member, request.clock)
    probe = Probe(member, side, choose_device(request.device, recipe.precision))
    if store := feature_store(recipe):
        probe.member.trunk_digest = tensor_digest(probe.member.save())
        probe.member.use_store(store)
    return probe


def make_scout(inputs: Inputs, request: Request, equaliser: Equaliser, *roles: str) -> Scout:
    """For the rows with these roles, or for all."""
    dataset = inputs.dataset.only(*roles) if roles else inputs.dataset
    side = equaliser.side or dataset.side
    return Scout(dataset.rows, equaliser, lambda: make_probe(inputs, request, side), inputs.recipe.seed)


def survey_test(run: RunFolder, inputs: Inputs, request: Request, equaliser: Equaliser) -> Survey | None:
    """The run's last survey is taken if it was of the same files. A recipe's other keys hardly change it."""
    if inputs.test is None:
        return None
    scout = make_scout(inputs, request, equaliser, VALIDATED, EXTRA)
    facts = [inputs.dataset.fingerprint(), equaliser, scout.seed, inputs.suite, *map(file_stamp, inputs.test["file"])]
    stamp = digest(ascii(facts).encode())
    if (earlier := read_survey(run)) and earlier.inputs == stamp:
        return earlier
    return scout.survey(inputs.test, inputs.suite, flagged(inputs.audit), stamp)


def choose_aim(inputs: Inputs, survey: Survey | None, so_far: TunedFor = "training") -> TunedFor:
    """A command without test images leaves the run's aim as it is `so_far`."""
    asked = inputs.recipe.tune_for
    if (inputs.dataset.rows["role"] == TEST_LIKE).any():
        return "validation"
    if asked != "auto":
        return asked
    if survey and survey.is_measured:
        return "new_sources" if survey.differs else "training"
    return "training" if so_far == "validation" else so_far
