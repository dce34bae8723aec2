"""One case of one subject: the runs of the kernel and of its reference that the checks share."""
