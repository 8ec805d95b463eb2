from tests.chaos import checks, experiment
from tests.chaos.faults import KINDS


def test_the_promises_hold_through_one_fault_of_each_kind(tmp_path):
    history, figures = experiment.run(tmp_path, seed=1, jobs=500, faults=len(KINDS), workers=2)
    print(figures)
    assert checks.breaches(history) == {}
    assert len(history.accepted) >= 500
    assert figures["transfers"], "No workflow ran."
    assert figures["jobs updated"], "No edit met an unfinished job."
    assert figures["extra runs by cause"], "No fault hit a run, so nothing was shown."
