"""Finds the error that ended a program in its log. Pure, and linear in the size of the log.

`report.read_log` is the way in. Logs are tenants' text, so every regular expression here is
anchored, or begins with a literal and then bounds or never gives back what it repeats.
"""
