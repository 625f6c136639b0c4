"""Transfers between a sandbox and URLs. A helper makes them, with the job's rights alone."""
