"""Starting runs and stepping them to their end."""
