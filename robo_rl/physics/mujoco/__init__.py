"""MuJoCo as an engine. `model` also serves the emulators and the pictures, and needs no torch."""
