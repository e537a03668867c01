"""Pictures of scenes, drawn by MuJoCo."""
