"""The API server stores values that are nested far deeper than Python's stack allows."""

import json

import pytest

from tests.support.api import resource_of
from tests.support.jobs import pytorch, role

pytestmark = pytest.mark.alone  # Kubernetes' own controllers read these jobs too.


@pytest.mark.parametrize("depth", [300, 970, 3000])
def test_the_job_fails_with_a_cause_and_every_command_shows_it(api, controller, cli, depth):
    document = pytorch(roles={"Master": role(deep="HERE")})
    text = json.dumps(document).replace('"HERE"', "[" * depth + "]" * depth)
    api.client.create(resource_of(document), api.namespace, text.encode())

    waited = cli("wait", "j", "--timeout=60s")

    assert (waited.returncode, "Traceback" in waited.stderr) == (1, False), waited.stderr[-500:]
    for command in (["jobs"], ["jobs", "-ojson"], ["explain", "j"], ["explain", "j", "-ojson"]):
        result = cli(*command)
        assert (result.returncode, "Failed" in result.stdout) == (0, True), result.stderr[-500:]
    assert "Traceback" not in cli("logs", "j").stderr + controller.log
