"""Camera drivers, and the grouping of frames from several cameras."""
