"""Formula in, kernel out. Nothing here sees an array, a device or a file."""
