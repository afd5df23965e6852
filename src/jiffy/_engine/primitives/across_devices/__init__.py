"""Operations between devices and between processes."""
