"""Tuning one problem for many shapes: one model for all, a few variants, and a tree that picks among them."""
