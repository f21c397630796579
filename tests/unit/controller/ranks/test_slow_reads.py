"""The budget for logs can make a read wait for long. That is never held against a rank."""

import json
from datetime import UTC, datetime, timedelta

from controller.api.ranks import MARK, RankWatch
from controller.logs.ranks.roster import Roster
from tests.support.ranks import Logs

START = datetime(2026, 1, 1, tzinfo=UTC)


def test_the_time_that_a_read_waited_is_not_its_ranks_silence():
    logs, now = Logs("worker-0"), 0
    roster = Roster(RankWatch(logs.pods, None, 0, 30, None, 60), lambda: now)

    # The second read waits for 200 s, and finds a line that has only just been written.
    for poll_began, now, speaks in ((0, 0, True), (10, 210, True), (215, 215, False)):
        if speaks:
            line = MARK + json.dumps({"event": "heartbeat", "rank": 0, "serial": now})
            logs.lines["worker-0"].append((START + timedelta(seconds=now), line))
        roster.read(logs.read, "worker-0", poll_began)

    assert [rank.quiet for rank in roster.ranks] == [5]
