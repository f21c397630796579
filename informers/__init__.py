"""Local, indexed copies of Kubernetes collections, kept up to date by list and watch.

Guarantees:

- The store converges on the source. Failures are retried for ever, with backoff.
- For one key, states may be skipped but are never reordered, and a handler sees an add, any
  number of updates and a delete, all with one UID. A name reused by a new object is a delete and
  an add.
- An object that vanished while the watch was down gets its delete, with its last cached state.
- Handlers run after the store and its indexes have changed, one call at a time.
- Each query of the store sees one snapshot; a list is swapped in whole or not at all.
- An exception from a handler, a transform or an index function is logged and stops nothing.

Not guaranteed:

- Freshness. `has_synced` never reverts; see `last_error` and `last_contact`.
- Any order between objects, or between informers.
- That a deleted object is gone. It may only have left the source's selector, or have reached a
  state that cannot be decoded or transformed.
- Isolation between handlers. They run on the informer's thread, so they should only enqueue.
- Resync. An object that did not change is not announced again.

Cached objects are shared by all readers: never modify one.
"""

from informers._factory import InformerFactory
from informers._informer import Informer
from informers._kubernetes import KubernetesSource
from informers._mirror import Handler
from informers._source import (
    Bookmark,
    Changed,
    Deleted,
    DisconnectedError,
    Event,
    ExpiredError,
    Metadata,
    Object,
    Page,
    Source,
    StopSignal,
    UnavailableError,
    Unreadable,
    key_of,
)
from informers._store import Store

__all__ = [
    "Bookmark",
    "Changed",
    "Deleted",
    "DisconnectedError",
    "Event",
    "ExpiredError",
    "Handler",
    "Informer",
    "InformerFactory",
    "KubernetesSource",
    "Metadata",
    "Object",
    "Page",
    "Source",
    "StopSignal",
    "Store",
    "UnavailableError",
    "Unreadable",
    "key_of",
]
