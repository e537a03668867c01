"""Learning from fresh rollouts: PPO, distillation from a teacher, and residual policies."""
