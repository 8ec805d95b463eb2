"""Background work that keeps the collection right. Every worker does it, with no leader."""
