"""The schedd: the queue, history, user logs and the dedicated scheduler."""
