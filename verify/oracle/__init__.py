"""How far from the float64 reference a correct result can be."""
