"""The dashboard: read-only pages over the Python client. It needs the `web` extra."""
