"""How a score becomes sets, intervals or boxes."""
