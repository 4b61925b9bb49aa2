"""The barriers of Linux: an overlay, or else Landlock."""
