"""The Python client. The commands, and everything else that users call, sit on it."""
