"""Turns the calls that a command made into check files."""
