"""The formulas that both the samplers and `jiffy.scipy` need."""
