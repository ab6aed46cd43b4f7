"""Ranks ops by their time on the host plugin over their time on the CPU."""
