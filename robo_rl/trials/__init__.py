"""What a task builds its trials and its operator's controls from."""
