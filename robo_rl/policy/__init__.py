"""The policy file, format 1. Reading and running one needs neither torch nor a simulator."""
