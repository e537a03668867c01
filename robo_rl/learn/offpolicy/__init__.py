"""Learning from stored episodes: SAC with the recipe of RLPD, IQL, and behaviour cloning."""
