"""The flags that an advised command repeats."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    """What the reader's commands need to reach a job. They suit kubectl and trainwarden alike."""

    # The one namespace that needs no -n, if the reader's context is known.
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    def flags(self, namespace: str | None = None) -> str:
        """Each follows a space. Without a namespace, they only choose the cluster."""
        given = {
            "-n": None if namespace == self.namespace else namespace,
            "--context": self.context,
            "--kubeconfig": self.kubeconfig,
        }
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in given.items() if value)


# For a reader whose context is unknown, every command names its namespace.
ANY_READER = Scope()
