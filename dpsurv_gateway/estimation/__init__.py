"""Statistics that several analyses share. Everything here sees only public or noisy values."""
