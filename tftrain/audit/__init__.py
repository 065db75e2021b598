"""What `check` does: it reads all the data, builds the run, and reports."""
