"""Makes jobs that differ in environment variables, for `submit` and `resubmit`. No I/O."""
