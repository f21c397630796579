from controller.runtime.events import Backlog, Event, ObjectReference, Topic

JOB = ObjectReference("kubeflow.org/v1", "PyTorchJob", "team", "job", "uid")


def event(name, type_="Normal", count=1):
    return Event(Topic("controller", JOB, type_, "Reason"), name, "", count, 0, 0, count == 1)


def drain(backlog):
    return [backlog.pop().name for _ in range(len(backlog))]


def test_a_full_backlog_drops_the_oldest_normal_event():
    backlog = Backlog(3)
    for waiting in (event("warning", "Warning"), event("old"), event("newer")):
        assert backlog.put(waiting) is None
    assert backlog.put(event("succeeded")).name == "old"
    assert backlog.put(event("failed", "Warning")).name == "newer"
    assert drain(backlog) == ["warning", "failed", "succeeded"]


def test_only_a_warning_displaces_a_warning():
    backlog = Backlog(1)
    backlog.put(event("first", "Warning"))
    assert backlog.put(event("normal")).name == "normal"
    assert backlog.put(event("second", "Warning")).name == "first"


def test_a_repeat_of_a_waiting_event_is_still_one_create():
    backlog = Backlog(10)
    backlog.put(event("a"))
    backlog.put(event("a", count=2))
    merged = backlog.pop()
    assert (merged.count, merged.is_new, len(backlog)) == (2, True, 0)
