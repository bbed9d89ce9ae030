"""Turns containers, frames and labels into a checked batch."""
