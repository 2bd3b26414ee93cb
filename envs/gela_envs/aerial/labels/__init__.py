"""Labels that tie an instruction's words to a flight's steps: reading, making and guessing them, and their uses."""
