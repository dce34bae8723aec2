"""Watches the launches and tensors of somebody's own test, which runs as it is written."""
