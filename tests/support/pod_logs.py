"""Simulated pods that have logs, which the real API server relays."""

import threading
from collections import Counter, defaultdict
from datetime import UTC, datetime


class PodLogs:
    def __init__(self):
        self.lines = defaultdict(list)
        # By pod, a line that is written anew for each request, as by a job that is busy.
        self.chatter = {}
        self.unanswered = set()
        # By pod, how many more requests end with a closed connection.
        self.hang_ups = Counter()
        self.requests = []
        self.released = threading.Event()

    def write(self, pod, text):
        self.lines[pod] += [(datetime.now(UTC), line) for line in text.strip("\n").split("\n")]

    def __call__(self, pod, _):
        self.requests.append(pod)
        if self.hang_ups[pod]:
            self.hang_ups[pod] -= 1
            raise ConnectionAbortedError
        if pod in self.unanswered:
            self.released.wait()
        if pod in self.chatter:
            self.write(pod, self.chatter[pod].format(len(self.requests)))
        return self.lines[pod]
