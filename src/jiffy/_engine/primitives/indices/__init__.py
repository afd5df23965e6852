"""Operations that read, write or order by position."""
