"""Readers and writers of robot files: URDF, xacro, MJCF, meshes and multirotor settings."""
