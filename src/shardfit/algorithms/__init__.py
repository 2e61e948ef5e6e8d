"""What the steps know of an algorithm, and what several algorithms share."""
