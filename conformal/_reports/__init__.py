"""Measures a promise on new labelled rows."""
