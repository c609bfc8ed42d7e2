"""A sweep's variants and tree as files that other programs read."""
