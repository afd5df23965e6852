from jiffy._engine.api.callback_functions import effects_barrier as wait_for_tokens
