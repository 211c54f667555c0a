"""A short run of what `make fuzz` does to the stored forms."""

from tests.fuzz import trials
from tests.fuzz.forms import FORMS


def test_each_form_is_read_when_nothing_is_changed():
    report = trials.run(list(FORMS), [-1])
    assert report.outcomes == {name: {"accepted": 1} for name in FORMS}, report.faults


def test_a_changed_form_is_read_or_refused_with_a_clear_error():
    report = trials.run(list(FORMS), range(3))
    assert not report.faults, "\n".join(report.faults.values())
    assert any(outcomes["refused"] for outcomes in report.outcomes.values())
