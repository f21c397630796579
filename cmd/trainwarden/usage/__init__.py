"""`trainwarden usage`."""
