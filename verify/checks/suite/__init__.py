"""Runs one experiment through the checks, in their order, and sums up what they saw."""
