"""The folder that `kernel-verify record` puts first on the path of its command."""
