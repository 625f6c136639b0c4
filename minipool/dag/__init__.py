"""Workflows from DAGMan's files. docs/dags.md describes them.

`launch` reads and checks a DAG, and queues `engine` as a scheduler-universe job. The engine is a
shell around `core`, which decides what runs next from the events that `journal` keeps.
"""
