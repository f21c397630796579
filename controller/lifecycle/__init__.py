"""The one lifecycle of every kind, as pure functions: `decide(Facts) -> Plan`.

Nothing here does I/O or reads a clock.
"""
