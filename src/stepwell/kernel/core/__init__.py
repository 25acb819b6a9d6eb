"""What every rule works with: the state, the scope of one input, the window, and the seam for features."""
