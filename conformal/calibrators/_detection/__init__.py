"""Covers the objects of an image."""
