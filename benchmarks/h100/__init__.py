"""What the library's hot programs would cost on an H100, counted in XLA's code with no card."""
