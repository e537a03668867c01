"""What a training tells of its progress: curves, TensorBoard, and why nothing was learned."""
