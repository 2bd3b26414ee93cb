"""Labels that tie an instruction's words to a flight's steps."""
