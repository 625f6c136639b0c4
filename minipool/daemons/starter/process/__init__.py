"""Starting, tracking, signalling and measuring a job's processes."""
