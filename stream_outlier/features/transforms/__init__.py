"""Transforms turn one column into one or more, each in the file named after its `type`."""
