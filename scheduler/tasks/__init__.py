"""Task lists: for scripts that work through a huge list, and go on where they stopped."""
