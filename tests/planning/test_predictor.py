from pytest import approx

from minipool.scheduling.planning import Predictor, predictor


def taught(*run_times, stated=None):
    learner = Predictor()
    for run_time in run_times:
        learner.record("ann", "sim", 1, stated, run_time)
    return learner


def test_history_is_per_user_and_executable():
    learner = taught(5, 5)
    assert learner.predict("ann", "sim", 8, None) == approx(5)
    assert learner.predict("bob", "sim", 1, None) is None
    assert learner.predict("ann", "other", 1, None) is None


def test_a_stated_time_is_believed_until_it_is_seen_to_be_off():
    assert taught(1, 1).predict("ann", "sim", 1, 60) == 60
    assert taught(5, stated=60).predict("ann", "sim", 1, 60) == approx(5)
    assert taught(600, stated=60).predict("ann", "sim", 1, 60) == approx(600)


def test_other_jobs_do_not_push_a_prediction_past_an_estimate_that_held():
    learner = taught(1000, 1000)
    learner.record("ann", "sim", 1, 2, 2)
    assert learner.predict("ann", "sim", 1, 2) == approx(2)


def test_one_long_run_barely_moves_it_and_zero_is_a_run_time():
    assert taught(1, 1, 1, 1000).predict("ann", "sim", 1, None) < 10
    assert taught(0).predict("ann", "sim", 1, None) == approx(predictor.SHORTEST)


def test_the_oldest_are_forgotten(monkeypatch):
    monkeypatch.setattr(predictor, "MAX_REMEMBERED", 30)
    learner = Predictor()
    for n in range(100):
        learner.record("ann", str(n), 1, None, 7)
    known = [n for n in range(100) if learner.predict("ann", str(n), 1, None)]
    assert 99 in known
    assert min(known) >= 90
