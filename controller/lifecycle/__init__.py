"""The one lifecycle of every kind, as pure functions: `decide(Observation) -> Plan`.

Nothing here does I/O or reads a clock.
"""
