"""Detectors share one cursor for each pod, and one request in each poll."""

from controller.api.logs import RankWatch
from controller.logs.reader import LAST_LINE, SEARCH, LogReader
from tests.support.observations import at
from tests.support.ranks import Logs


class Listener:
    """Reads every pod that it watches in each poll, and keeps what it is given."""

    def __init__(self, pods, period=10, depth=SEARCH):
        self.watch, self.period, self.depth = RankWatch(pods, None, 0, 0, None, None), period, depth
        self.chunks = []

    def take(self, replica, chunk):
        self.chunks.append((replica, [line.text for line in chunk.lines], chunk.follows_gap))

    def poll(self, reader, monotonic, now):
        for replica in self.watch.pods:
            reader.read(replica)
        return self.period


def test_one_request_serves_every_detector_that_watches_the_pod():
    logs = Logs("a", "b")
    logs.lines = {"a": [(at(0), "one"), (at(1), "two")], "b": [(at(0), "three"), (at(1), "four")]}
    deep, shallow = Listener({"a": logs.pods["a"]}), Listener(logs.pods, depth=LAST_LINE)

    LogReader([shallow, deep], logs.read, lambda: 0).poll(at(0))

    assert logs.reads == 2
    assert deep.chunks == [("a", ["one", "two"], True)]
    assert shallow.chunks == [*deep.chunks, ("b", ["four"], True)]


def test_a_read_goes_on_from_the_cursor_and_tells_of_missed_lines():
    logs, now = Logs("a"), 0
    listener = Listener(logs.pods)
    reader = LogReader([listener], logs.read, lambda: now)
    for last in (2, 4, 5000):
        logs.lines["a"] = [(at(number), str(number)) for number in range(last + 1)]
        now += reader.poll(at(now))

    _, second, third = listener.chunks
    assert second == ("a", ["2", "3", "4"], False)
    assert (third[1][0], third[2]) == ("4001", True)


def test_a_detector_waits_only_for_one_that_is_due_soon_after_it():
    def first_pause(*periods):
        logs = Logs("a")
        listeners = [Listener(logs.pods, period) for period in periods]
        return LogReader(listeners, logs.read, lambda: 0).poll(at(0))

    assert [first_pause(10, other) for other in (10, 14, 16, 100)] == [10, 14, 10, 10]


def test_a_read_that_waited_for_the_budget_is_dated_from_its_reply():
    """Otherwise a record that it finds would seem old, and its rank would seem frozen."""
    logs, times = Logs("a"), [0]

    def slowly(pod, query):
        times.append(200)
        return logs.read(pod, query)

    assert LogReader([Listener(logs.pods)], slowly, lambda: times[-1]).read("a").read_at == 200
