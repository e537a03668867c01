"""`check`: runs a task's trials on a policy file, and adds margins, requirements, hardware stress and the report."""
