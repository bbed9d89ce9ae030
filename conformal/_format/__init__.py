"""The saved file, its versions and its migrations. docs/format.md specifies it."""
