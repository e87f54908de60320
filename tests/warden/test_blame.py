import pytest

from deedboxd.warden.tripwires.blame import Blame


@pytest.mark.parametrize(
    ("call", "changed", "suspect"),
    [
        (100.300, 100.301, True),
        (100.300, 100.296, True),  # a file's time lags the clock
        (100.100, 100.300, False),
        (100.400, 100.300, False),  # a file watcher answers the user's change
        (100.100, 50.0, True),  # the time says nothing
        (100.100, 500.0, True),
        (100.100, None, True),
        (90.0, None, False),
    ],
)
def test_a_change_is_the_runs_if_one_of_its_calls_came_just_before(call, changed, suspect):
    blame = Blame(80.0)
    blame.note_call(call)
    blame.checked(100.0)
    assert blame.is_suspect(changed, 100.5) == suspect


def test_a_run_that_was_seen_trying_is_blamed_while_it_is_active():
    blame = Blame(100.0)
    blame.note_refusal()
    assert not blame.is_suspect(100.3, 100.5)
    blame.note_call(100.1)
    assert blame.is_suspect(100.3, 100.5)


def test_a_run_with_no_process_left_is_blamed_for_nothing_until_it_calls_again():
    blame = Blame(100.0)
    blame.note_refusal()
    blame.note_call(100.1)
    blame.checked(100.11)
    assert blame.is_suspect(100.12, 100.13)
    blame.note_rest()
    assert not blame.is_suspect(100.12, 100.13)
    blame.note_call(100.14)
    assert blame.is_suspect(100.15, 100.16)
