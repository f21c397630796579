"""What `jobs`, `explain`, `logs` and `wait` do. They only read."""
