"""Reading time stamps."""
