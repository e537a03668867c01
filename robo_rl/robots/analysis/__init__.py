"""What a robot's geometry and mass tell: feet, stance, symmetry, arms, wheels and rotors."""
