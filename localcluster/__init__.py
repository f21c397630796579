"""A real Kubernetes on this machine, for the demo, tests and benchmarks.

with Cluster(Nodes.NONE) as cluster:
    print(cluster.kubectl("get", "namespaces").stdout)
"""

from localcluster.cache import Progress
from localcluster.cluster import Cluster, Nodes
from localcluster.errors import ClusterError, Unavailable

__all__ = ["Cluster", "ClusterError", "Nodes", "Progress", "Unavailable"]
