"""`teach`: a robot practises, a person corrects it from the browser, and another process learns."""
