"""trainwarden beside Kubernetes' Job controller. docs/performance.md has the method."""
