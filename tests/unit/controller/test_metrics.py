"""Counters begin at 0, so that Prometheus sees their first increase, and alerts select them."""

import re

from controller.api.cause import DEVICES_REFUSED, Disruption
from controller.api.error_classes import ERROR_CLASSES
from controller.api.status import Phase
from controller.runtime.metrics import Metrics
from tests.support.jobs import ROOT, pytorch
from tests.support.observations import parsed


def scrape(metrics, name):
    samples = (sample for family in metrics.registry.collect() for sample in family.samples)
    return {tuple(each.labels.values()): each.value for each in samples if each.name == name}


def test_each_series_of_a_nodes_failures_is_0_in_its_first_scrape():
    metrics, name = Metrics(), "trainwarden_node_failures_total"
    assert scrape(metrics, name) == {}

    metrics.node_failed("n", "GpuFault")
    assert scrape(metrics, name) == {("n", "GpuFault"): 0}
    metrics.node_failed("n", "NodeLost")

    assert scrape(metrics, name) == {("n", "GpuFault"): 1, ("n", "NodeLost"): 0}
    assert scrape(metrics, name) == {("n", "GpuFault"): 1, ("n", "NodeLost"): 1}


def test_a_namespaces_count_of_failed_jobs_is_0_while_its_first_job_runs():
    metrics, job, name = Metrics(), parsed(pytorch()), "training_operator_jobs_failed_total"

    metrics.job_became(job, Phase.CREATED)
    assert scrape(metrics, name) == {("ns", "pytorch"): 0}
    metrics.job_became(job, Phase.FAILED)

    assert scrape(metrics, name) == {("ns", "pytorch"): 1}


def test_the_node_alert_has_every_cause_that_points_at_a_node():
    alerts = (ROOT / "deploy/monitoring/alerts.yaml").read_text()
    classes = {name for name, each in ERROR_CLASSES.items() if each.blames_node}

    [causes] = re.findall(r'node_failures_total\{.*cause=~"(.*)"\}', alerts)

    assert set(causes.split("|")) == {*classes, Disruption.NODE_LOST, DEVICES_REFUSED}
