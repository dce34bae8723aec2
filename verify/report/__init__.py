"""Reports for people and programs, and the scripts that reproduce findings."""
