"""An engine as a policy meets it (`world`), and a policy file in closed loop with that (`runner`)."""
