"""What earlier releases stored, in today's form. Nothing behind this knows of their versions."""
