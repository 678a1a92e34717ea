"""What tokdata knows of other libraries' insides. Each file is tested against the real library."""
