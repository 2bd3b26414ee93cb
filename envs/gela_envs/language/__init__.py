"""Vocabularies, sentence templates, and finding the phrases of an instruction."""
