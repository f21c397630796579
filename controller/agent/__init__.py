"""The agent: the files that run in a job's pods, and what puts them there."""
