"""`trainwarden install` and `uninstall`."""
