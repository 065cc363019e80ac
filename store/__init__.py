"""Settings, records and files."""
