"""Informers and their factory, on real threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from informers import Changed, Handler, Informer, InformerFactory, StopSignal
from tests.support.waiting import eventually
from tests.unit.informers.scripted import ScriptedSource, page, recorder, thing

NO_WAIT = (1e-6, 1e-6)


@pytest.fixture
def errors():
    return []


@pytest.fixture
def factory(errors):
    factory = InformerFactory(on_error=lambda *report: errors.append(report), backoff=NO_WAIT)
    yield factory
    assert factory.stop()


def test_synced_means_that_handlers_have_returned(factory):
    entered, release = threading.Event(), threading.Event()
    informer = factory.informer("things", ScriptedSource(page(thing("a"), version=7)))
    informer.add_handler(Handler(on_add=lambda *_: (entered.set(), release.wait())))
    factory.start()
    entered.wait()
    assert informer.store.get("a") == thing("a")
    assert factory.wait_for_sync(timeout=0) == ["things"]
    release.set()
    assert factory.wait_for_sync() == []
    assert informer.last_resource_version == "7"


def test_handlers_that_join_during_a_watch_miss_nothing_and_hear_nothing_twice(factory):
    source = ScriptedSource(page(), [Changed(thing(str(n))) for n in range(3000)])
    informer, records = factory.informer("things", source), []
    factory.start()
    while not records or (len(records) < 20 and not source.exhausted.is_set()):
        records.append([])
        informer.add_handler(recorder(records[-1]))
    source.exhausted.wait()
    for heard in records:
        assert [obj.metadata.name for _, obj in heard] == [str(n) for n in range(3000)]


@pytest.mark.parametrize("replies", [[], [page()]], ids=["list", "watch"])
def test_stop_interrupts_a_blocked_request_and_reports_no_error(factory, errors, replies):
    source = ScriptedSource(*replies)
    informer = factory.informer("things", source)
    factory.start()
    source.exhausted.wait()
    assert informer.alive()
    assert informer.stop(timeout=60)
    assert not informer.alive()
    assert (errors, informer.last_error) == ([], None)


def test_stop_interrupts_a_backoff_and_whoever_waits_for_sync():
    informer = Informer("things", ScriptedSource(OSError()), backoff=(3600, 3600))
    informer.start()
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(informer.wait_for_sync)
        eventually(lambda: informer.last_error, interval=0.001)
        assert informer.stop(timeout=60)
    assert waiter.result() is False


def test_handler_may_stop_its_own_informer(factory, caplog):
    source = ScriptedSource(page(), [Changed(thing("a")), Changed(thing("b"))])
    informer = factory.informer("things", source)
    informer.add_handler(Handler(on_add=lambda *_: informer.stop()))
    factory.start()
    eventually(lambda: not informer.alive(), interval=0.001)
    assert informer.stop()
    assert informer.store.list() == [thing("a")]
    assert caplog.messages == []


def test_broken_error_handler_stops_neither_the_next_nor_the_informer():
    failure, heard = OSError(), []
    informer = Informer("things", ScriptedSource(failure, page()), backoff=NO_WAIT)
    informer.add_error_handler(lambda _: 1 / 0)
    informer.add_error_handler(heard.append)
    informer.start()
    assert informer.wait_for_sync()
    informer.stop()
    assert heard == [failure]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dead_thread_shows(factory):
    informer = factory.informer("things", ScriptedSource(SystemExit()))
    assert informer.alive()
    factory.start()
    assert factory.wait_for_sync() == ["things"]
    eventually(lambda: not informer.alive(), interval=0.001)


@pytest.mark.parametrize(
    "settings", [{"watch_timeout": (0, 1)}, {"watch_timeout": (2, 1)}, {"backoff": (0, 1)}]
)
def test_senseless_settings_are_refused(settings):
    with pytest.raises(ValueError, match="needs"):
        Informer("things", ScriptedSource(), **settings)


def test_factory_shares_by_name_and_starts_each_once(factory, errors):
    failure = OSError()
    early, late = ScriptedSource(page()), ScriptedSource(failure, page())
    first = factory.informer("early", early)
    factory.start()
    assert factory.informer("early", ScriptedSource()) is first
    second = factory.informer("late", late)
    factory.start()
    assert factory.wait_for_sync() == []
    early.exhausted.wait()
    assert early.requests == [("list", None), ("watch", "1")]
    assert list(factory) == [first, second]
    assert errors == [(second, failure)]


def test_removed_informer_is_stopped_and_its_name_is_free(factory):
    removed = factory.informer("things", ScriptedSource())
    factory.start()
    factory.remove("things")
    factory.remove("things")
    assert not removed.alive()
    assert factory.wait_for_sync() == []
    assert factory.informer("things", ScriptedSource()) is not removed


def test_stopped_factory_starts_nothing(factory):
    source = ScriptedSource()
    factory.informer("before", source)
    factory.stop()
    factory.informer("after", source)
    factory.start()
    assert factory.wait_for_sync() == ["before", "after"]
    assert source.requests == []


def test_stop_signal_interrupts_current_and_later_blocks_but_not_past_ones():
    stop, interrupted = StopSignal(), []
    with stop.interrupting(lambda: interrupted.append("past")):
        pass
    with stop.interrupting(lambda: interrupted.append("current")):
        stop.set()
        stop.set()
    with stop.interrupting(lambda: interrupted.append("later")):
        assert interrupted == ["current", "later"]
