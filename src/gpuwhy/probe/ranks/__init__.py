"""Records which rank this process is, and how long it waits for the others."""
