"""Takes a run from its submission to its end."""
