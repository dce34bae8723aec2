"""One call for a model-written solution: its verdict on the stated inputs, its speed, and feedback."""
