"""Transforms turn one column into another, each in the file named after its `type`."""
