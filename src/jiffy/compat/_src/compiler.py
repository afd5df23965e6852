"""chex imports this to restrict which back ends compile. jiffy has one, and no hook to patch."""
