"""The shape advisor: what to do about arrays of many lengths."""
