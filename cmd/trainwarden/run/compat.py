"""Lets `run` take the command line of training-operator or of mpi-operator."""

import re

import click

IGNORED_KEY = "trainwarden.ignored_flags"

_RENAMED = {
    "kubeConfig": "kubeconfig",
    "threadiness": "controller-threads",
    "gang-scheduling": "gang-scheduler-name",
}
# Go lets a boolean flag stand alone, and gives it a value only after `=`.
_IGNORED_SWITCHES = {
    "add_dir_header",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
    "zap-devel",
}
_IGNORED_WITH_VALUE = {
    "alsologtostderrthreshold",
    "controller-queue-burst",
    "controller-queue-rate-limit",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "v",
    "vmodule",
    "webhook-secret-name",
    "webhook-server-port",
    "webhook-service-name",
    "zap-log-level",
    "zap-stacktrace-level",
    "zap-time-encoding",
}
_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")


class GoFlagsCommand(click.Command):
    """Rewrites Go's flags as ours, and leaves the names of ignored ones in the context's `meta`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = (p for p in self.get_params(ctx) if isinstance(p, click.Option) and p.is_flag)
        # The names of our flags that take no value.
        switches = {name.lstrip("-") for flag in flags for name in flag.opts}
        arguments, remaining = [], iter(args)
        ctx.meta[IGNORED_KEY] = []
        for argument in remaining:
            match = _FLAG.fullmatch(argument)
            if match is None or argument == "-h":
                arguments.append(argument)
                continue
            name, value = _RENAMED.get(match[1], match[1]), match[2]
            if value is None and name not in switches | _IGNORED_SWITCHES:
                value = next(remaining, None)
            if name in _IGNORED_SWITCHES | _IGNORED_WITH_VALUE:
                ctx.meta[IGNORED_KEY].append(name)
            else:
                arguments += _rewrite(name, value, switches)
        return super().parse_args(ctx, arguments)


def _rewrite(name: str, value: str | None, switches: set[str]) -> list[str]:
    if value is None or (name in switches and value.lower() in _TRUE):
        return [f"--{name}"]
    if name in switches and value.lower() in _FALSE:
        return []
    if name == "monitoring-port":
        return [f"--metrics-bind-address={'0' if value == '0' else f':{value}'}"]
    if name == "lock-namespace":  # mpi-operator always elects.
        return ["--leader-elect", f"--leader-election-namespace={value}"]
    if name == "zap-encoder":
        return [f"--log-format={'text' if value == 'console' else value}"]
    return [f"--{name}={value}"]
