"""One line of progress, with the time left for the whole job."""

import pytest

from folds import progress


@pytest.fixture
def clock(monkeypatch):
    now = [1.0]
    monkeypatch.setattr("folds.progress.time.monotonic", lambda: now[0])
    monkeypatch.setattr("folds.progress.PACE_PRIOR", 1e-9)
    return now


def test_the_time_left_covers_later_parts_at_the_pace_so_far(clock):
    with progress.one_display() as display:
        progress.expect({"first": progress.Part(10, steps=2), "second": progress.Part(30)})
        with progress.part("first"), progress.step("fold 0", 100) as step:
            clock[0] += 5
            step.update(50)  # a quarter of the part, in twice its estimate
            assert display.time_left() == pytest.approx(2 * 37.5)
        with progress.counting_down(lambda: 7):
            assert display.time_left() == 7
        with progress.part("second"):
            pass
        assert display.time_left() is None


def test_steps_share_one_line_only_within_a_job():
    with progress.one_display() as display, progress.step("a") as first, progress.step("b", 3) as second:
        assert first.display is second.display is display
    with progress.step("c") as alone, progress.step("d", quiet=True) as quiet:
        assert alone.display is not display and quiet.display is None
