"""The studies of the two papers, repeated on the twins."""
