"""Makes this folder the package `trainwarden.examples`, so that the demo has it once installed."""
