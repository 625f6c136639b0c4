"""What the schedd does about each request, message and timer."""
