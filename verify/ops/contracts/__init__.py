"""The inputs, benchmark sizes and peers of each op. They need the verifier, so no backend imports them."""
