"""Writing that survives a failure, a kill and a second writer."""
