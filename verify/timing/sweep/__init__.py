"""Times a kernel beside its reference on drawn shapes, and finds what makes it slow on some."""
