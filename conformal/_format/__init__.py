"""The saved file, its versions and its migrations. docs/reference/format.md specifies it."""
