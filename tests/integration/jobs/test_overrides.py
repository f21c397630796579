"""A template's variables beside ours, in the pods that the API server stores."""

from tests.support.jobs import env_of, pytorch, role
from tests.support.kinds import warnings_of
from tests.support.lifecycle import becomes, existing


def test_our_default_yields_a_reference_expands_and_an_event_names_the_loser(api, controller):
    own = {"HEAD": "$(MASTER_ADDR)", "PYTHONUNBUFFERED": "0", "MASTER_PORT": "1234"}
    env = [{"name": name, "value": value} for name, value in own.items()]
    document = pytorch(roles={"Master": role(container={"env": env})})

    job = api.create(document)

    stored = env_of(existing(api, "j-master-0"))
    assert (stored["PYTHONUNBUFFERED"], stored["MASTER_PORT"]) == ("0", "23456")
    assert list(stored).index("MASTER_ADDR") < list(stored).index("HEAD")
    [warning] = warnings_of(document)
    becomes(
        lambda: [e["message"] for e in api.events(job) if e["reason"] == "IneffectiveSetting"],
        [str(warning)],
    )
