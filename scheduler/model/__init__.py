"""Values and decisions. Nothing here reads or writes the database."""
