"""A client's end of the stream channel, and the standard streams that it joins to a job's."""
