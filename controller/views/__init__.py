"""What people are shown of a job. Pure functions of what the controller has stored."""
