"""The backbone, the model around it, its heads and generation."""
