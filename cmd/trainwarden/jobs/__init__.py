"""`trainwarden jobs`, `explain`, `stacks` and `wait`, which change no job."""
