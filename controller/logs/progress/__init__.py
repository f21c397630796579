"""Reads from logs how far a job has trained."""
