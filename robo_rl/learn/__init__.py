"""PPO, the training loop, and what a run writes."""
