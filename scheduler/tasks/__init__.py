"""Task lists: for scripts that work through a huge list, and continue where they stopped."""
