"""Policies on microcontrollers: C source, firmware projects, and the emulated chip. Needs no torch."""
