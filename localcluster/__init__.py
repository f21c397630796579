"""A real Kubernetes on this machine, for the demo, tests and benchmarks. Start at `Cluster`."""

from localcluster.cache import Progress
from localcluster.cluster import Cluster, Nodes
from localcluster.errors import ClusterError, Unavailable
from localcluster.images import Image
from localcluster.real_node import why_no_real_node
from localcluster.script import SCRIPT_ANNOTATION

__all__ = [
    "SCRIPT_ANNOTATION",
    "Cluster",
    "ClusterError",
    "Image",
    "Nodes",
    "Progress",
    "Unavailable",
    "why_no_real_node",
]
