"""Checks many targets: several at a time, on this machine or on Ray, with results kept on disk as they come."""
