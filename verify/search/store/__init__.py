"""The files that users keep: saved cases and fuzzing corpora."""
