"""Features turn the fields of a table into the columns that are scored."""
