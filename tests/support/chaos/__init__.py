"""Many jobs under seeded faults, for the short chaos test and for the soak."""
