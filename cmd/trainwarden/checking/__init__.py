"""What `validate` and `doctor` do. They change nothing."""
