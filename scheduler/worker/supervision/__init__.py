"""`scheduler worker --processes`: one parent that keeps several workers running."""
