"""A sweep over a file of shapes. It has no studies: it runs small comparisons on a queue of its own."""
