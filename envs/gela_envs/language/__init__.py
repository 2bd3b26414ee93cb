"""Working with instructions' words: vocabularies, pretrained models' files, templates, phrases and pace."""
