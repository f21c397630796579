"""Pure rules for the history: what a job's record holds, and which records are kept."""
