"""Root causes and hangs of a TrainJob, whose initializers and exports are no part of training."""

import pytest

from tests.support.lifecycle import existing, restarts
from tests.support.outcomes import wait_for_more
from tests.support.trainjobs import (
    replicated,
    runtime,
    submit,
    trainer,
    wait_until_healthy,
)

pytestmark = pytest.mark.alone  # `logs` changes every node.

TRACEBACK = """
Traceback (most recent call last):
  File "/app/train.py", line 9, in <module>
KeyError: 'label'
"""


def test_only_the_trainers_silence_is_a_hang(api, start_controller, logs, nodes):
    start_controller("--trainjob")
    steps = (
        replicated("download"),
        trainer(after={"download": "Complete"}),
        replicated("export", after={"node": "Complete"}),
    )
    job = submit(api, runtime(*steps), {"hang_timeout": "2s"})
    # Its polls show that time passes.
    clock = submit(api, runtime(name="clock"), {"hang_timeout": "2s"}, name="clock")
    logs.chatter["clock-node-0-0"] = "step {}"
    wait_until_healthy(api, clock)

    logs.write("j-download-0-0", "downloading")
    wait_until_healthy(api, job, "download-0-0")
    wait_for_more(lambda: [pod for pod in logs.requests if pod == "clock-node-0-0"], 8)
    assert restarts(api, job)[0] == 0
    assert "j-download-0-0" not in logs.requests

    logs.write("j-node-0-0", "step 1\nstep 2")
    nodes.exit("j-download-0-0", 0)
    wait_until_healthy(api, job, attempt=1)
    assert "a hang" in restarts(api, job)[1][0]["cause"]
    assert existing(api, "j-download-0-0")["status"]["phase"] == "Succeeded"


def test_the_error_in_the_main_containers_log_is_the_cause(api, start_controller, logs, nodes):
    start_controller("--trainjob")
    template = runtime(trainer(pod={"restartPolicy": "Never"}, backoffLimit=0))
    job = submit(api, template)
    wait_until_healthy(api, job)

    logs.write("j-node-0-1", TRACEBACK)
    nodes.exit("j-node-0-1", 1)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert all(each in message for each in ("node-0-1", "KeyError: 'label'", "train.py:9"))
