"""What the tasks among obstacles share: their worlds, a policy under the policy, and the way to a goal."""
