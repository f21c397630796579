"""Who gets the next request for a log, and the next thread."""

import time
from collections import Counter

from freezegun import freeze_time

from controller.reconcile.logs.pool import LogBudget, Task, ThreadShare, Urgency, Waiter, take_turn


def order_of(*waiters):
    names = {Waiter(urgency, namespace): name for urgency, namespace, name in waiters}
    line = list(names)
    return "".join(names[take_turn(line, turn + 1)] for turn in range(len(line)))


def test_a_failure_is_read_before_polls_that_asked_earlier():
    asking = (Urgency.POLL, "a", "p"), (Urgency.LIVE_RUN, "a", "l"), (Urgency.ENDED_RUN, "b", "e")
    assert order_of(*asking) == "elp"


def test_namespaces_take_turns_however_much_one_asks():
    assert order_of(*((Urgency.POLL, name, name) for name in "aaaabbc")) == "abcabaa"


def test_endless_failures_leave_polls_one_turn_in_five():
    asking = [(Urgency.ENDED_RUN, "a", "e")] * 10 + [(Urgency.POLL, "b", "p")] * 2
    assert order_of(*asking) == "eeeepeeeepee"


def started(*waiting):
    """How many threads each namespace gets, if it has endless tasks that never finish."""
    share, in_progress, threads = ThreadShare(), Counter(), Counter()
    for urgency, namespace in waiting:
        group = share.group_of(Task(urgency, namespace, "", lambda: None))
        while in_progress.total() < share.limit and share.has_room(group, in_progress):
            in_progress[group] += 1
            threads[namespace] += 1
    return threads


def test_polls_and_one_namespaces_dead_nodes_leave_threads_for_another_failure():
    polls = ((Urgency.POLL, f"polling-{number}") for number in range(50))
    assert started(*polls, (Urgency.LIVE_RUN, "dead"), (Urgency.ENDED_RUN, "failed"))["failed"]


def test_endless_failures_and_one_namespaces_big_jobs_leave_threads_for_another_poll():
    failures = ((Urgency.ENDED_RUN, f"failing-{number}") for number in range(50))
    assert started(*failures, (Urgency.POLL, "big"), (Urgency.POLL, "small"))["small"]


def test_a_spent_budget_refuses_even_the_most_urgent_read():
    budget = LogBudget(rate=2, saved=0)
    now = time.monotonic()

    granted = [budget.spend(Urgency.ENDED_RUN, name, deadline=now) for name in "abcdefgh"]

    assert granted[:2] == [True, True]
    assert sum(granted) <= 2 + 2 * (time.monotonic() - now)
    assert budget.spend(Urgency.POLL, "a")  # Those that gave up have left the line.


def spendable(budget, urgency):
    return sum(budget.spend(urgency, "a", deadline=time.monotonic()) for _ in range(100))


def test_unused_requests_are_saved_for_ended_runs_alone_and_up_to_a_limit():
    with freeze_time() as clock:
        budget = LogBudget(rate=2, saved=10)
        assert spendable(budget, Urgency.ENDED_RUN) == 2 + 10

        clock.tick(3)
        assert spendable(budget, Urgency.POLL) == 2
        assert spendable(budget, Urgency.ENDED_RUN) == 4

        clock.tick(3600)
        assert spendable(budget, Urgency.LIVE_RUN) == 2
        assert spendable(budget, Urgency.ENDED_RUN) == 10
