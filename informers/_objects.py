"""The little that an informer needs to know about the objects it caches."""

from typing import Protocol, TypeVar


class Metadata(Protocol):
    """The identity and version of an object."""

    @property
    def namespace(self) -> str | None:
        """Empty or None for an object that belongs to no namespace."""

    @property
    def name(self) -> str:
        """Unique within the namespace at any one time."""

    @property
    def uid(self) -> str:
        """Tells apart the objects that have had one name."""

    @property
    def resource_version(self) -> str:
        """Opaque; changes whenever the object does."""


class Object(Protocol):
    """Anything that an informer can cache."""

    @property
    def metadata(self) -> Metadata:
        """Its identity and version."""


T = TypeVar("T", bound=Object)
T_co = TypeVar("T_co", bound=Object, covariant=True)


def key_of(obj: Object) -> str:
    """The key of an object in a store: `namespace/name`, or `name` if it has no namespace."""
    metadata = obj.metadata
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def same_object(one: Object, other: Object) -> bool:
    """Whether both are states of one object."""
    return one.metadata.uid == other.metadata.uid


def same_state(one: Object, other: Object) -> bool:
    """Whether both are the same state of one object."""
    return same_object(one, other) and (
        one.metadata.resource_version == other.metadata.resource_version
    )
