from jiffy._engine.transforms.callbacks import effects_barrier as wait_for_tokens
