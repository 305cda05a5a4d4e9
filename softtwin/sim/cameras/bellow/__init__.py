"""The synthetic cameras inside the arm's bellows."""
