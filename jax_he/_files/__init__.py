"""Values as bytes. docs/files.md describes the format."""
