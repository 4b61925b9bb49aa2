"""What follows from the facts and the knowledge tables. Rules and advice share these conclusions."""
