"""The parts of a neural network, and the optimizers that train them."""
