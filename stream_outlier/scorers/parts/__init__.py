"""What the scorers are built from. Every module beside this package is a scorer."""
