"""How big a job may be. Each limit is above real use, and is checked before it can cost."""

MAX_REPLICAS = 10_000
# etcd takes 1.5 MiB per object, which must also hold managedFields, the copy that
# `kubectl apply` keeps, and the status that says why.
MAX_SPEC_BYTES = 512 * 1024
# A host name, a Service name and a label value are all limited to this.
MAX_NAME_LENGTH = 63
