"""Operations that the CPU writes in its own way, as blocks that stay in cache and that threads share."""
