"""`kernel-verify serve`: grades over HTTP."""
