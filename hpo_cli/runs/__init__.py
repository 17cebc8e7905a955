"""Creating, training, finding and loading run directories."""
