"""Keeps the record of what a job has been doing, and of what its GPUs were spent on."""
