"""What is out of date: a snapshot of the workspace, and a pure function from it to jobs."""
