"""The job's side of an executor. Pickles are opened only here and in the client.

    client ── stream channel ── starter ── stdin, stdout ── `supervisor` ── pipes ── `runner`

The runner makes the calls. Its parent, the supervisor, runs no code of the user's, and so can
always pass on output, and give back the calls that wait behind a slow one.
"""
