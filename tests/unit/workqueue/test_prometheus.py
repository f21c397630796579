from prometheus_client import CollectorRegistry

from workqueue import PrometheusQueueMetrics, RateLimitingQueue, VirtualClock


def test_metrics_follow_each_queue_and_gauges_are_read_at_scrape_time():
    registry, clock = CollectorRegistry(), VirtualClock()
    metrics = PrometheusQueueMetrics(registry)
    queue = RateLimitingQueue[str](clock=clock, metrics=metrics.for_queue("jobs"))
    RateLimitingQueue[str](clock=clock, metrics=metrics.for_queue("idle"))

    def sample(metric, name="jobs", **labels):
        labels |= {"name": name, "controller": name}
        return registry.get_sample_value(f"workqueue_{metric}", labels)

    for key in "aabc":
        queue.add(key)
    queue.add("d", low_priority=True)
    queue.add("e", low_priority=True)
    queue.add_after("f", 100)
    clock.advance(2)
    queue.get()
    clock.advance(3)
    queue.get()
    clock.advance(4)

    assert sample("adds_total") == 5
    assert sample("adds_total", name="idle") == 0
    assert sample("retries_total") == 1
    assert sample("depth", priority="normal") == 1
    assert sample("depth", priority="low") == 2
    assert sample("queue_duration_seconds_sum") == 2 + 5
    assert sample("unfinished_work_seconds") == 7 + 4
    assert sample("longest_running_processor_seconds") == 7

    queue.done("a")
    assert sample("longest_running_processor_seconds") == 4
    assert sample("work_duration_seconds_sum") == 7
    assert sample("work_duration_seconds_bucket", le="1.0") == 0
    assert sample("work_duration_seconds_bucket", le="10.0") == 1
