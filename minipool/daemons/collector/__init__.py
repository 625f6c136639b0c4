"""The collector: soft state about every daemon and slot."""
