"""However a cluster's owner ends, the cluster goes with it."""

import os
import signal
import sys

import pytest

from tests.support.leftovers import processes_of, sandbox
from tests.support.waiting import eventually


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")
@pytest.mark.alone
@pytest.mark.usefixtures("kubectl_path")  # For its verdict on whether this tier can run.
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda it: it.name)
def test_nothing_is_left(ending: signal.Signals) -> None:
    with sandbox("--simulated") as (process, folder):
        assert {"etcd", "kube-apiserver"} <= processes_of(folder)
        os.killpg(process.pid, ending)  # The whole group, as a terminal does.
        if ending is signal.SIGKILL:
            eventually(lambda: not processes_of(folder) and not folder.exists())
        else:
            assert process.wait() == 0
            assert not processes_of(folder)
            assert not folder.exists()
