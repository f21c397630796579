"""Who gets the next request for a log."""

import time

from controller.reconcile.logs.budget import LogBudget, Turns, Urgency


def order_of(*waiters):
    turns = Turns()
    for urgency, namespace, name in waiters:
        turns.join(urgency, namespace, name)
    return "".join(turns.take() for _ in waiters)


def test_a_failure_is_read_before_polls_that_asked_earlier():
    asking = (Urgency.POLL, "a", "p"), (Urgency.LIVE_RUN, "a", "l"), (Urgency.ENDED_RUN, "b", "e")
    assert order_of(*asking) == "elp"


def test_namespaces_take_turns_however_much_one_asks():
    assert order_of(*((Urgency.POLL, name, name) for name in "aaaabbc")) == "abcabaa"


def test_endless_failures_leave_polls_one_turn_in_five():
    asking = [(Urgency.ENDED_RUN, "a", "e")] * 10 + [(Urgency.POLL, "b", "p")] * 2
    assert order_of(*asking) == "eeeepeeeepee"


def test_a_spent_budget_refuses_even_the_most_urgent_read():
    budget = LogBudget(rate=2)
    now = time.monotonic()

    granted = [budget.spend(Urgency.ENDED_RUN, name, deadline=now) for name in "abcdefgh"]

    assert granted[:2] == [True, True]
    assert sum(granted) <= 2 + 2 * (time.monotonic() - now)
    assert budget.spend(Urgency.POLL, "a")  # Those that gave up have left the line.
