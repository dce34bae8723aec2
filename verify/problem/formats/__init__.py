"""One module for each form in which a problem or a solution can be written down."""
