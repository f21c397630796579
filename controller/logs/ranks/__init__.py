"""Reads the lines of the agent's probes, and names the rank that a job waits for. No I/O."""
