"""An HTCondor-style batch pool."""
