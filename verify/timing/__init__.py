"""Device times, stored baselines, and the gate that compares them."""
