"""The I/O around `lifecycle.decide`: observing from caches, and acting on the API server."""
