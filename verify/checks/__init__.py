"""One file for each check. A check reads a Trial, which caches the runs of one case, and yields what it saw."""
