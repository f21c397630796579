"""`trainwarden logs`."""
