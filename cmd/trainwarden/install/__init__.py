"""`trainwarden install`, `uninstall` and `manifests`."""
