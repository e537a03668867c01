"""Camera images, and what is learned from them."""
