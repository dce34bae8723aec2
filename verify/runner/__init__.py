"""Loading a target, and running its cases in a worker that may crash."""
