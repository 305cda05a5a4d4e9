"""The numerical methods that the robots' mechanics share."""
