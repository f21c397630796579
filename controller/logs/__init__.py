"""Finds errors, silences and stalled ranks in the logs of pods. Nothing here does I/O."""
