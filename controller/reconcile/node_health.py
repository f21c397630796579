"""The informer of nodes, which keeps only what health checkers say of each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from controller.api.node import Node
from controller.kube.client import Client
from controller.kube.resources import NODES
from controller.kube.source import ApiSource
from informers import Handler, Informer, InformerFactory


class NodeHealth:
    """`on_trouble(name)` is called when a node turns unhealthy."""

    def __init__(self, on_trouble: Callable[[str], None]) -> None:
        self._on_trouble = on_trouble
        # Changed by one thread and read by many, so this is replaced rather than modified.
        self.troubles: Mapping[str, str] = {}

    def informer(
        self, client: Client, factory: InformerFactory, signals: Sequence[tuple[str, str]]
    ) -> Informer[Any]:
        source = ApiSource(client, NODES, Node)
        informer = factory.informer(str(NODES), source, transform=lambda n: n.judged_by(signals))
        informer.add_handler(
            Handler(
                on_add=lambda new, _: self._set(new.metadata.name, new.trouble),
                on_update=lambda _, new: self._set(new.metadata.name, new.trouble),
                on_delete=lambda old: self._set(old.metadata.name, ""),
            )
        )
        return informer

    def _set(self, name: str, trouble: str) -> None:
        before = self.troubles.get(name, "")
        if trouble != before:
            self.troubles = {k: v for k, v in {**self.troubles, name: trouble}.items() if v}
        if trouble and not before:
            self._on_trouble(name)
