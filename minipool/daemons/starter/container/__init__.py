"""Runs a job inside an image: Apptainer makes the container, and the job's processes join it."""
