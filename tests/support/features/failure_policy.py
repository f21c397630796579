"""A running job that has a failure policy."""

from tests.support.jobs import recovering
from tests.support.outcomes import wait_until_running

RULES = """
rules:
- action: FailJob
  onExitCodes: {operator: In, values: [42]}
- action: Ignore
  onReasons: [OOMKilled]
  onRoles: [worker]
- action: Count
  onPodConditions: [{type: DisruptionTarget}]
"""


def running(api, document, rules=RULES, **more):
    job = api.create(recovering(document, failure_policy=rules, **more))
    wait_until_running(api, job)
    return job, api.children(job)
