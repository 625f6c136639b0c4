"""HTCondor's Python bindings over the Python client. docs/bindings.md describes them.

A program that uses the bindings may run in any Python 3.8 or later, without minipool. So every
module here but `server` runs in that program, on the standard library and HTCondor's wheel alone.
They pass each call to `server`, a child process in minipool's own Python.
"""
