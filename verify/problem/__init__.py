"""From a target to a subject: one module for each form in which a kernel can be written down."""
