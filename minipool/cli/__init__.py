"""The `minipool` command: a thin layer over the Python client."""
