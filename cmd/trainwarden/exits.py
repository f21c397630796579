"""The exit codes of the commands for users."""

from enum import IntEnum

import click


class Exit(IntEnum):
    """2 is click's, for a bad command line."""

    # The job failed, a file has faults, or a check did not pass.
    BAD_NEWS = 1
    # The cluster cannot be asked, or has no such job.
    NO_ANSWER = 3
    TIMED_OUT = 4
    # `wait` gave up on a job that is Blocked.
    BLOCKED = 5


class NoAnswerError(click.ClickException):
    exit_code = Exit.NO_ANSWER

    def format_message(self) -> str:
        from controller.runtime.logs import escaped

        return escaped(self.message)
