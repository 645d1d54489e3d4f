"""From files, tables and generated scenes to paired views."""
