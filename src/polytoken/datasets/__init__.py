"""Users' tables and folders, read into labelled examples and batches."""
