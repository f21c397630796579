"""The I/O of the history: writes each job's record, and deletes those past their bounds."""
