"""Memory for the tensors that a kernel is given or makes: poisoned, guarded and held to a budget."""
