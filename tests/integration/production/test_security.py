"""Secrets stay secret, a job's text stays text, and a job reaches only what it owns."""

import json
from base64 import b64decode

from controller.kube.resources import CONFIG_MAPS, EVENTS, PODS, SECRETS
from tests.support.admission import named, pod, policy
from tests.support.controller import Controller
from tests.support.health import Account, shipped_grants
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import LABEL, becomes, existing, history
from tests.support.outcomes import run_a_healthy_job, wait_until_running

HOSTILE = 'x\n{"level": "error", "msg": "forged"}\x1b[2J$(reboot)'


def test_no_token_or_key_reaches_a_log_an_event_or_a_status(api, cluster, namespace):
    account = Account(cluster, namespace, shipped_grants())
    flags = (f"--namespace={namespace}", "--log-level=debug")
    with Controller(cluster, *flags, kubeconfig=account.kubeconfig) as controller:
        with policy(api, "true", "no secrets today", on=["CREATE secrets"]):
            job = api.create(mpi())
            api.wait_for(job, "Blocked", "AdmissionDenied")
        wait_until_running(api, job)
        metrics = controller.get("/metrics")[1]

    key = existing(api, "j-ssh", SECRETS)["data"]["ssh-privatekey"]
    secrets = [
        account.token_file.read_text().split(".")[2],
        key,
        b64decode(key).decode().split()[4],
    ]
    said = controller.log + metrics + json.dumps([history(api, job), api.list(EVENTS)])
    assert "no secrets today" in said
    assert not [secret for secret in secrets if secret.strip() in said]
    assert "PRIVATE KEY" not in said


def test_a_jobs_text_forges_no_log_line_and_steers_no_terminal(api, cluster, controller, namespace):
    bad_role = api.create(pytorch("role", {"Master": role(), HOSTILE: role()}))
    last_words = api.create(pytorch("words", {"Master": role(restart="Never")}))
    cluster.nodes.exit(namespace, "words-master-0", 1, message=HOSTILE)

    for job in (bad_role, last_words):
        message = api.wait_for(job, "Failed")["message"]
        assert "$(reboot)" in message
        assert message.isprintable()
    controller.stop()
    assert "forged" in controller.log
    assert "forged" not in [each["msg"] for each in controller.records()]


def test_labels_and_forged_owners_hand_a_job_nothing(api, cluster, controller, namespace):
    cluster.create_namespace(other := f"{namespace}-other")
    job = api.create(mpi(policy={"cleanPodPolicy": "All", "activeDeadlineSeconds": 3600}))
    wait_until_running(api, job)
    worker = existing(api, "j-worker-0")["metadata"]
    lookalike = pod("j-worker-7")
    lookalike["metadata"]["labels"] = worker["labels"] | {f"{LABEL}replica-index": "7"}
    api.create(lookalike)
    # The garbage collector may remove this one. We must not.
    abroad = pod("j-worker-1")
    abroad["metadata"] |= {key: worker[key] for key in ("labels", "ownerReferences")}
    api.client.create(PODS, other, abroad)

    api.patch(job, {"spec": {"runPolicy": {"activeDeadlineSeconds": 1}}})
    api.wait_for(job, "Failed")

    becomes(lambda: [name for name in api.children(job) if "worker" in name], ["j-worker-7"])
    assert "j-worker-7" not in json.dumps(api.get(CONFIG_MAPS, "j-config"))
    references = [each.get("objectRef", {}) for each in controller.requests()]
    assert not [r for r in references if r.get("name") == "j-worker-7" or other in r.values()]


def test_a_strangers_secret_in_the_way_is_not_mounted_changed_or_quoted(api, controller):
    theirs = api.create(named("Secret", "j-ssh", stringData={"ssh-privatekey": "theirs-alone"}))
    job = api.create(mpi())

    api.wait_for(job, "Blocked", "NameTaken")
    run_a_healthy_job(api)

    assert not api.children(job)
    assert api.refresh(theirs) == theirs
    assert theirs["data"]["ssh-privatekey"] not in controller.log + json.dumps(api.refresh(job))
