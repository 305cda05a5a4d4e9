"""What the marker tracker and the outline tracker share. `softtwin.hw.trackers` opens either."""
