"""Jobs of the standard universe, which CRIU dumps and restores."""
