"""The negotiator: who gets which slot next, by fair share, and why the rest must wait."""
