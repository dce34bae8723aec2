"""From a target to a problem, with its inputs and its expected results, and to the candidate under test."""
