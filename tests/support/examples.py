"""Running our examples on a real node, and reading what their ranks print."""

import re

import yaml

from controller.install.manifests import render
from controller.kube.errors import ApiError
from tests.support.cli import trainwarden
from tests.support.controller import as_list, install
from tests.support.jobs import ROOT, example

# For jobs whose pods each import a large framework, on a machine that may be very busy.
TIMEOUT = 240


def install_with_mpijob(cluster, version):
    """Like `install`, with the CRDs and the role that are shipped for that version of MPIJob."""
    documents = list(yaml.load_all(render(mpijob_version=version), yaml.CSafeLoader))
    install(cluster, [each for each in documents if each["kind"] == "CustomResourceDefinition"])
    roles = as_list(each for each in documents if each["kind"] == "ClusterRole")
    cluster.kubectl("apply", "-f=-", stdin=roles)


def submit(api, documents):
    """Creates the documents, or those of the example of that name. Returns the job."""
    documents = example(documents) if isinstance(documents, str) else documents
    return [api.create(document) for document in documents][-1]


def converted(file_name):
    """The documents that `trainwarden convert` makes of that example."""
    result = trainwarden("convert", ROOT / "examples" / file_name)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def log_so_far(api, pod_name):
    """Empty until the pod has started."""
    try:
        return api.logs(pod_name)
    except ApiError as error:
        if error.code in (400, 404):
            return ""
        raise


def succeeds(api, job):
    """Waits for success. If it does not come, pytest shows what the pods said."""
    try:
        api.wait_for(job, "Complete" if job["kind"] == "TrainJob" else "Succeeded", timeout=TIMEOUT)
    except (AssertionError, RuntimeError):
        for name in api.children(job):
            print(f"--- {name}\n{log_so_far(api, name)}")
        raise


def hosts_by_rank(log):
    """From lines like `rank 1 of 2 on host`, which must agree on how many there are."""
    lines = re.findall(r"rank (\d+) of (\d+) on (\S+)", log)
    assert {int(size) for _, size, _ in lines} == {len(lines)}, log
    return [host for _, _, host in sorted(lines, key=lambda line: int(line[0]))]
