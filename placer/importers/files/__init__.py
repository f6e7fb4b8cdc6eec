"""placer's own files, and the reading of text, YAML and tables that every importer shares."""
