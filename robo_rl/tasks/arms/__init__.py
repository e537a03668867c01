"""What the tasks of an arm share: its kinematics, its place at the table, and its randomized world."""
